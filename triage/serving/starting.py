"""The model that a mediator starts from, and the mediator around it."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.batches import CPU
from datamodules.errors import InputError
from datamodules.inputs.others import Mixed, complete
from datamodules.items import Items
from triage.config import MediateConfig, MediationConfig
from triage.mediation.build import build_mediator, check_mediation
from triage.mediation.mediator import Mediator
from triage.mediation.posteriors.online_gp import typical_distance
from triage.methods.network import TriageModel
from triage.models.embedder import CONTEXT_WIDTH
from triage.models.encoders import build_encoder
from triage.models.encoders.frozen import embed, embedded_inputs
from triage.models.head import Head, HeadShape
from triage.serving.model_folder import Bundle

DISTANCE_ITEMS = 500


def untrained(config: MediateConfig, items: Items, device: torch.device) -> tuple[Bundle, Tensor]:
    """A fresh model, and the items' features. All that is fitted here is fitted to inputs alone."""
    settings = config.model
    if items.reading.problems:
        raise InputError(items.reading.problems[0])
    check_mediation(config.mediation, len(items.classes), settings.dropout, is_warm=False)
    torch.manual_seed(config.seed)
    encoder, own = build_encoder(settings, items.schema.kind)
    preprocessor = complete(own, items.schema)
    preprocessor.fit(items.inputs, items.schema)
    inputs = embedded_inputs(encoder, preprocessor, items, device)
    embeddings, context = (inputs.main, inputs.context.width) if isinstance(inputs, Mixed) else (inputs, 0)
    assert isinstance(embeddings, Tensor)
    width = embeddings.shape[1] + CONTEXT_WIDTH * bool(context)
    model = TriageModel(
        nn.Identity(),
        HeadShape(width, len(items.classes), tuple(settings.hidden), settings.dropout, context=context),
        "selective",
    )
    if items.schema.kind != "features":
        model.scale.fit(embeddings)
    return Bundle(model, preprocessor, items.schema, items.classes, frozen_encoder=encoder), embed(
        model.embedder(), inputs, CPU
    )


def features_of(bundle: Bundle, items: Items, device: torch.device) -> Tensor:
    inputs = embedded_inputs(
        bundle.encoder,
        bundle.preprocessor,
        replace(items, schema=replace(bundle.schema, image_pattern=items.schema.image_pattern)),
        device,
    )
    return embed(bundle.network.embedder(nn.Identity()), inputs, CPU)


def feature_distance(features: Tensor) -> float:
    sample_indices = np.random.default_rng(0).permutation(len(features))[:DISTANCE_ITEMS]
    return typical_distance(features[torch.from_numpy(sample_indices)])


def mediator_for(
    bundle: Bundle,
    config: MediationConfig,
    distance: float,
    seed: int,
    device: torch.device,
    matched_rates: Sequence[float] = (),
) -> Mediator:
    """It learns in layers of its own. Without a warm start, `seed` draws the head's first weights."""
    model = bundle.network
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        head = deepcopy(model.head) if bundle.humans else Head(model.head.shape)
    encoder = deepcopy(model.embedder(bundle.frozen_encoder)).to(device) if config.trains_encoder else None
    return build_mediator(
        config, head, distance, seed, encoder=encoder, warm_start=bundle.humans, matched_rates=matched_rates
    )

"""A data set made ready for mediation: embedded once, with a fresh or a warm model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from datamodules import catalog
from datamodules.errors import InputError
from datamodules.inputs import Inputs
from datamodules.items import Items
from datamodules.labels import label_key
from datamodules.seen import FILE_NAME, find_seen
from datamodules.stream import Stream, draw_stream
from triage.config import MediateConfig, MediationConfig
from triage.mediation.build import check_mediation
from triage.mediation.mediator import Mediator
from triage.mediation.posteriors.gp import GPPosterior
from triage.serving import starting
from triage.serving.model_folder import Bundle

MAX_ORACLE_ITEMS = 30_000


class Environment:
    """Labels reach a mediator only through a stream."""

    def __init__(self, config: MediateConfig, device: torch.device) -> None:
        self.device, self.is_warm = device, config.warm_start is not None
        if config.warm_start is None:
            self.items = catalog.read(config.data)
            self.bundle, self.features = starting.untrained(config, self.items, device)
        else:
            self.bundle = Bundle.load(config.warm_start)
            self.items = _unseen_items(config, self.bundle, config.warm_start)
            self.features = starting.features_of(self.bundle, self.items, device)
        self.distance = starting.feature_distance(self.features)
        self.inputs: Inputs = self.features
        """What the posterior takes."""
        self.trains_encoder = config.mediation.trains_encoder
        if self.trains_encoder:
            self.inputs = self.bundle.preprocessor(self.items.inputs, self.items.schema, reuse=True)

    def stream(self, config: MediationConfig, seed: int) -> Stream:
        settings = config.model_dump(include={"human", "alpha", "late_alpha"})
        return draw_stream(self.items, config.rounds, seed, examples=not self.is_warm, **settings)

    def mediator(self, config: MediationConfig, seed: int, matched_rates: Sequence[float] = ()) -> Mediator:
        return starting.mediator_for(self.bundle, config, self.distance, seed, self.device, matched_rates)

    def oracle_probabilities(self) -> np.ndarray:
        """(N, K) from a GP that is fitted to the whole data set. It sets the zero of regret, and informs no policy."""
        rows = np.random.default_rng(0).permutation(len(self.items))[:MAX_ORACLE_ITEMS]
        features = self.features
        oracle = GPPosterior(features.shape[1], len(self.items.classes), self.distance)
        oracle.fit(features[torch.from_numpy(rows)], self.items.label[rows])
        generator = torch.Generator().manual_seed(0)
        parts = [oracle.sample(part, 256, generator).softmax(1).mean(-1) for part in features.split(2048)]
        return torch.cat(parts).numpy()


def _unseen_items(config: MediateConfig, bundle: Bundle, run: Path) -> Items:
    items = catalog.read(config.data)
    check_mediation(config.mediation, len(items.classes), bundle.network.head.shape.dropout, is_warm=True)
    keys = [list(map(label_key, classes)) for classes in (items.classes, bundle.classes)]
    if keys[0] != keys[1] or items.schema.kind != bundle.schema.kind:
        raise InputError(
            f"The warm start reads {bundle.schema.kind} inputs into the classes {bundle.classes}, but the data has "
            f"{items.schema.kind} inputs and the classes {items.classes}."
        )
    if missing := [name for name in bundle.schema.features if not items.inputs.has(name)]:
        raise InputError(f"The warm start reads the feature {missing[0]!r}. List it in --data.features.")
    folder = run if (run / "model").is_dir() else run.parent
    schema = bundle.schema if items.schema.kind == "features" else items.schema
    if (seen := find_seen(folder, items.inputs, schema, bundle.preprocessor)) is None:
        raise InputError(
            f"{folder / FILE_NAME} is missing. A simulation needs the whole run folder, to leave out what it saw."
        )
    if seen.all():
        raise InputError(f"The model in {run} has seen every item of {items.inputs.path}.")
    return items.take(np.flatnonzero(~seen))

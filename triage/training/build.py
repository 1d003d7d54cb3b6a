"""Size a model to its data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.batches import to_device
from datamodules.errors import InputError, first_line
from datamodules.inputs.linear import LinearModel
from datamodules.inputs.others import MixedBatch
from datamodules.items import ranks_of
from datamodules.module import TriageDataModule
from datamodules.own_loaders import as_batch
from datamodules.sources.datasets import fields_of
from triage.methods import find_method
from triage.methods.network import TriageModel
from triage.models.embedder import CONTEXT_WIDTH
from triage.models.head import Head, HeadShape
from triage.models.precision import encode


class _Training(NamedTuple):
    """What a model's shape and first weights follow from."""

    inputs: Any
    """Of a few items."""
    label: np.ndarray
    class_ranks: np.ndarray
    human_error: float
    reviewers: int


def build_model(
    data: Any,
    encoder: nn.Module | None = None,
    method: str = "triage",
    hidden: Sequence[int] = (),
    dropout: float = 0.0,
    sigmoid: bool = False,
    **options: float,
) -> TriageModel:
    """A fresh head and critic on `encoder`. Every statistic comes from the training split.

    Args:
        data: A `TriageDataModule`, or your own `LightningDataModule` or training `DataLoader`. Yours yields
            (input, label, human), with classes numbered from 0 or, in regression, floats.
        encoder: Any module from `data`'s inputs to (n, width) features. Default: the inputs are the features.
        hidden: Widths of the head's hidden layers.
        sigmoid: Squash a regression's output into (0, 1).
        options: The method's own.
    """
    encoder = nn.Identity() if encoder is None else encoder
    training = _of_items(data) if isinstance(data, TriageDataModule) else _of_own_loader(data)
    main, context = training.inputs if isinstance(training.inputs, MixedBatch) else (training.inputs, torch.empty(0, 0))
    width = _width(encoder, main) + CONTEXT_WIDTH * bool(context.shape[1])
    reviewers = training.reviewers if find_method(method).routing == "reviewers" else 0
    shape = HeadShape(width, len(training.class_ranks), tuple(hidden), dropout, sigmoid, context.shape[1], reviewers)
    model = TriageModel(encoder, shape, method, **options)

    model.scale.deviation /= getattr(encoder, "output_scale", 1.0)
    embeddings = getattr(data.inputs, "main", data.inputs) if isinstance(data, TriageDataModule) else None
    if isinstance(embeddings, Tensor) and isinstance(encoder, nn.Identity):  # a frozen encoder's
        model.scale.fit(embeddings[data.splits.train])
    if not shape.classes:
        model.head.label_scale.fit(torch.from_numpy(training.label[:, None]))
    model.method.mean_human_error.fill_(training.human_error)
    _order_outputs(model, training.class_ranks)
    preprocessor = data.preprocessor if isinstance(data, TriageDataModule) else None
    if isinstance(getattr(preprocessor, "main", preprocessor), LinearModel) and not hidden:
        _pass_through(model)
    return model.train()


@torch.no_grad()
def _pass_through(model: TriageModel) -> None:
    """The features are a linear model's output, so the head starts by handing that on."""
    output, labels = model.head.output, model.head.label_scale
    output.weight.zero_().diagonal().copy_(model.scale.deviation / labels.deviation)
    output.bias.copy_((model.scale.mean - labels.mean) / labels.deviation)


def _of_items(data: TriageDataModule) -> _Training:
    items, train = data.items, data.splits.train
    seen = train if np.isfinite(items.human_error[train]).any() else data.splits.held_out
    ranks = ranks_of(items.truth[train]) if items.classes else np.zeros(0, np.int64)
    return _Training(
        data.inputs[train[:2]],
        items.label[train],
        ranks,
        float(np.nanmean(items.human_error[seen])),
        len(items.reviews.names),
    )


def _of_own_loader(data: Any) -> _Training:
    if hasattr(data, "train_dataloader"):
        data.prepare_data()
        data.setup("fit")
        data = data.train_dataloader()
    inputs = None
    answers: list[Any] = []
    for batch in data:
        given, *said = fields_of(batch)
        inputs = given if inputs is None else inputs
        answers.append((None, *said))
    label = torch.cat([label for _, label, _ in answers])
    classes = 0 if label.is_floating_point() else int(label.max()) + 1
    batches = [as_batch(batch, classes) for batch in answers]
    assert batches[0].answers is not None
    human_error = float(torch.cat([batch.human_error for batch in batches]).nanmean())
    return _Training(inputs, label.flatten().numpy(), np.arange(classes), human_error, batches[0].answers.shape[1])


@torch.no_grad()
def _width(encoder: nn.Module, inputs: Any) -> int:
    device = next(encoder.parameters(), torch.empty(0)).device
    try:
        features = encode(encoder.eval(), to_device(inputs, device))
    except Exception as error:  # anyone's module
        raise InputError(f"The encoder gives no tensor of features for these inputs: {first_line(error)}") from error
    if features.ndim != 2:
        raise InputError("An encoder must return one tensor of shape (items, features).")
    return features.shape[1]


@torch.no_grad()
def _order_outputs(model: TriageModel, ranks: np.ndarray) -> None:
    """A class's first weights follow its rank and not its name, so that renaming classes changes no result."""
    for head in model.modules():
        if isinstance(head, Head) and head.shape.classes >= len(ranks) > 0:
            for weights in head.output.parameters():
                weights[: len(ranks)] = weights[ranks]

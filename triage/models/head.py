"""The layers between an encoder's features and the prediction."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

LARGE_MASK = 2**14


@dataclass(frozen=True)
class HeadShape:
    width: int
    """Of the features that the head reads."""
    classes: int
    """0 in regression."""
    hidden: tuple[int, ...] = ()
    dropout: float = 0.0
    sigmoid: bool = False
    """Squash a regression's output into (0, 1)."""
    context: int = 0
    """How many features come beside a text or an image."""
    reviewers: int = 0

    @property
    def last_width(self) -> int:
        return (self.width, *self.hidden)[-1]


class Standardize(nn.Module):
    """The identity until it is fitted."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def fit(self, values: Tensor) -> None:
        deviation, mean = torch.std_mean(values, 0, correction=0)
        # Some encoders have features that are constant up to rounding: dividing would blow that noise up.
        is_constant = deviation <= 1e-3 * deviation.median()
        self.mean.copy_(mean)
        self.deviation.copy_(deviation.masked_fill(is_constant, 1))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.deviation

    def undo(self, values: Tensor) -> Tensor:
        return values * self.deviation + self.mean


class Dropout(nn.Dropout):
    """On a CPU, drawing a mask takes longer than a small layer's product. This one cuts each draw in four."""

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p and values.is_cpu and values.numel() >= LARGE_MASK):
            return super().forward(values)
        draws = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        is_kept = draws[: values.numel()].view_as(values) >= int(self.p * 2**16) - 2**15
        return values * is_kept.to(values.dtype).div_(1 - self.p)


class Head(nn.Module):
    """An MLP from (n, width) features to (n, K) logits, or to (n, 1) predictions."""

    def __init__(self, shape: HeadShape) -> None:
        super().__init__()
        self.shape = shape
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise((shape.width, *shape.hidden)):
            layers += [nn.Linear(inputs, outputs), nn.ReLU(), Dropout(shape.dropout)]
        self.body = nn.Sequential(*layers or [Dropout(shape.dropout)])
        self.output = nn.Linear(shape.last_width, max(shape.classes, 1))
        self.label_scale = Standardize(1)

    def forward(self, features: Tensor) -> Tensor:
        return self.predict(self.body(features))

    def predict(self, hidden: Tensor) -> Tensor:
        output = self.output(hidden)
        if self.shape.classes:
            return output
        return output.sigmoid() if self.shape.sigmoid else self.label_scale.undo(output)

"""What every method has, with ordinary training as the default."""

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from datamodules.batches import Batch
from datamodules.errors import InputError, suggest
from triage.decision.costs import Costs
from triage.decision.predictions import Routing
from triage.methods import losses
from triage.models.head import HeadShape
from triage.own_code import import_class, import_path

METHODS: dict[str, type["Method"]] = {}


class Activations(NamedTuple):
    """What a method's own layers may read. No label is among it."""

    inputs: Any
    features: Tensor
    hidden: Tensor
    logits: Tensor


class Output(NamedTuple):
    logits: Tensor
    """(n, K), or (n, 1) predictions in regression."""
    extra: Tensor
    """(n, any) from the method's own layers."""

    @property
    def confidence(self) -> Tensor:
        return self.logits.softmax(-1).amax(-1)


class Method(nn.Module):
    name: ClassVar[str]
    filters: ClassVar[bool] = False
    """Whether the rule filters mini-batches, which makes training depend on the budget."""
    blends: ClassVar[bool] = True
    """Whether a linear model may join its network."""
    handles_regression: ClassVar[bool] = False
    routing: ClassVar[Routing] = "items"
    candidates: ClassVar[dict[str, tuple[float, ...]]] = {}
    """Each option's values for `compare` to choose from. The first is the default."""

    mean_human_error: Tensor
    costs: Tensor
    """(K, K) truth by decision."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            METHODS[cls.name] = cls
        else:
            cls.name = import_path(cls)

    def __init__(self, encoder: nn.Module, shape: HeadShape, **options: float) -> None:
        super().__init__()
        self.check(bool(shape.classes), options)
        self.shape = shape
        self.options = {option: values[0] for option, values in self.candidates.items()} | options
        self.register_buffer("mean_human_error", torch.tensor(0.0))
        self.register_buffer("costs", 1 - torch.eye(shape.classes), persistent=False)
        self.price = 0.0
        self.build(encoder)

    def set_costs(self, costs: Costs) -> None:
        self.costs, self.price = torch.tensor(costs.matrix).to(self.costs), costs.review

    def risk(self, output: Output, belief: Tensor | None = None) -> Tensor:
        """(n,) the expected cost of the model's cheapest label, under its own probabilities or under `belief`."""
        expected = weighted_sums(output.logits.softmax(-1), self.costs)
        if belief is None:
            return expected.amin(-1)
        return weighted_sums(belief, self.costs).gather(1, expected.argmin(-1, keepdim=True))[:, 0]

    def mistake_cost(self, belief: Tensor) -> Tensor:
        """(n,) what a mistake costs on average, under (n, K) probabilities of the truth."""
        return (belief * self.costs.sum(1)).sum(-1) / (len(self.costs) - 1)

    @classmethod
    def check(cls, is_classification: bool, options: dict[str, float]) -> None:
        if not is_classification and not cls.handles_regression:
            able = ", ".join(name for name, method in METHODS.items() if method.handles_regression)
            raise InputError(f"The method {cls.name} needs classes. For regression use one of {able}.")
        if unknown := options.keys() - cls.candidates.keys():
            raise InputError(f"The method {cls.name} has no option {min(unknown)!r}.")

    def build(self, encoder: nn.Module) -> None:
        """Create the method's own layers."""

    def forward(self, activations: Activations) -> Tensor:
        """(n, any) output of those layers."""
        return activations.logits[:, :0]

    def loss(self, output: Output, batch: Batch) -> Tensor:
        """(n,) stepped on for the items that the rule keeps."""
        return (losses.cross_entropy if self.shape.classes else losses.squared_error)(output.logits, batch.target)

    def critic_loss(self, output: Output, batch: Batch) -> Tensor | None:
        """(n,) stepped on for every item. It must not reach the model's weights."""
        return None

    def filter_score(self, output: Output) -> Tensor:
        """(n,) what the rule filters a mini-batch by, if the method `filters`."""
        return self.score(output)

    def evidence(self, output: Output) -> dict[str, Tensor]:
        """Further fields of `Predictions`."""
        return {}

    def score(self, output: Output) -> Tensor:
        """(n,) higher where the human should take the item."""
        raise NotImplementedError


def weighted_sums(weights: Tensor, matrix: Tensor) -> Tensor:
    with torch.autocast(weights.device.type, enabled=False):
        return weights @ matrix


def find_method(name: str) -> type[Method]:
    """By its name, or by its import path."""
    if "." in name and name not in METHODS:
        return import_class(name, Method)
    if name not in METHODS:
        raise InputError(f"Unknown method {name!r}. {suggest(name, METHODS)}")
    return METHODS[name]

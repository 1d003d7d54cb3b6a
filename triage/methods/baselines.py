"""Published ways to learn when to defer. docs/methods.md gives their sources."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn

from datamodules.batches import Batch
from triage.methods import losses
from triage.methods.base import Activations, Method, Output


class Selective(Method):
    """Defer where the model's own expected cost is highest: under 0/1 costs, where it is least sure."""

    name = "selective"

    def score(self, output: Output) -> Tensor:
        return self.risk(output)


class Confidence(Method):
    """Bansal et al. (2021): train and predict only where the model is surer than the average human is right."""

    name = "confidence"
    filters = True

    def score(self, output: Output) -> Tensor:
        return self.risk(output) - self.mean_human_error * self.mistake_cost(output.logits.softmax(-1)) - self.price


class CompareConfidence(Method):
    """Raghu et al. (2019): a second head estimates whether the human will be right."""

    name = "compare_confidence"

    def build(self, encoder: nn.Module) -> None:
        self.human = nn.Sequential(nn.Linear(self.shape.width, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, activations: Activations) -> Tensor:
        return self.human(activations.features.detach()).float()

    def critic_loss(self, output: Output, batch: Batch) -> Tensor:
        return losses.binary_cross_entropy(output.extra[:, 0], 1 - batch.human_error)

    def score(self, output: Output) -> Tensor:
        return self.risk(output) - (-output.extra[:, 0]).sigmoid() * self.mistake_cost(output.logits.softmax(-1))


class _DeferralLogit(Method):
    """The human is one more output of the head."""

    surrogate: Callable[..., Tensor]

    def build(self, encoder: nn.Module) -> None:
        self.defer_logit = nn.Linear(self.shape.last_width, 1)

    def forward(self, activations: Activations) -> Tensor:
        return self.defer_logit(activations.hidden).float()

    def loss(self, output: Output, batch: Batch) -> Tensor:
        return self.surrogate(output.logits, output.extra[:, 0], batch.target, 1 - batch.human_error, **self.options)

    def score(self, output: Output) -> Tensor:
        q = torch.cat([output.logits, output.extra], -1).softmax(-1)
        return q[:, -1] - q[:, :-1].amax(-1)


class SoftmaxSurrogate(_DeferralLogit):
    name = "softmax_surrogate"
    candidates: ClassVar = {"alpha": (1.0, 0.5, 0.1)}
    surrogate = staticmethod(losses.softmax_surrogate)


class Realizable(_DeferralLogit):
    name = "realizable"
    candidates: ClassVar = {"alpha": (0.5, 0.1, 0.9)}
    surrogate = staticmethod(losses.realizable)


class OneVsAll(_DeferralLogit):
    name = "one_vs_all"
    surrogate = staticmethod(losses.one_vs_all)

    def score(self, output: Output) -> Tensor:
        return output.extra[:, 0].sigmoid() - output.logits.amax(-1).sigmoid()


class AsymmetricSoftmax(_DeferralLogit):
    name = "asymmetric_softmax"
    surrogate = staticmethod(losses.asymmetric_softmax)

    def score(self, output: Output) -> Tensor:
        return output.extra[:, 0] - output.logits.amax(-1)


class MixtureOfExperts(_DeferralLogit):
    name = "mixture_of_experts"
    surrogate = staticmethod(losses.mixture_of_experts)

    def score(self, output: Output) -> Tensor:
        return output.extra[:, 0]

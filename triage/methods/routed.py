"""The default method, and the same without its filter.

Beside the model, a small *critic* reads the features and learns from every training item, filtered or not, so it finds
where a model is wrong with confidence. It hands what it finds to the router, which is fitted on held-out items.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from datamodules.batches import Batch
from triage.methods import losses
from triage.methods.base import Activations, Method, Output
from triage.models.head import Head, HeadShape

CRITIC_LAYERS = (64, 64)


class FullAutomation(Method):
    """Ordinary training.

    The critic gives K class logits of its own, and then the logit of the human's error. In regression it gives the
    logarithms of the two squared errors, as multiples of the human's mean.
    """

    name = "full_automation"
    handles_regression = True
    routing = "savings"

    def build(self, encoder: nn.Module) -> None:
        self.critic = Head(HeadShape(self.shape.width, (self.shape.classes or 1) + 1, CRITIC_LAYERS))

    def forward(self, activations: Activations) -> Tensor:
        with torch.autocast(activations.features.device.type, enabled=False):
            return self.critic(activations.features.detach())

    def critic_loss(self, output: Output, batch: Batch) -> Tensor:
        if self.shape.classes:
            on_classes = losses.cross_entropy(output.extra[:, :-1], batch.target)
            return on_classes + losses.binary_cross_entropy(output.extra[:, -1], batch.human_error)
        errors = torch.stack([losses.squared_error(output.logits.detach(), batch.target), batch.human_error], -1)
        return losses.poisson_deviance(output.extra, errors / self._unit).sum(-1)

    def evidence(self, output: Output) -> dict[str, Tensor]:
        if not self.shape.classes:
            return {"context": output.extra}
        return {"critic": output.extra[:, :-1], "context": output.extra[:, -1:]}

    def score(self, output: Output) -> Tensor:
        """The expected saving, as far as it can be told during training."""
        if not self.shape.classes:
            model, human = output.extra.clamp(max=30).exp().unbind(-1)
            return model - human - self.price / self._unit
        belief = ((output.logits + output.extra[:, :-1]) / 2).softmax(-1)
        return self.risk(output, belief) - output.extra[:, -1].sigmoid() * self.mistake_cost(belief) - self.price

    @property
    def _unit(self) -> Tensor:
        return self.mean_human_error.clamp(min=1e-12)


class Triage(FullAutomation):
    """After a warm-up, the rule filters each mini-batch by the critic's estimate of the two expected losses.

    So the model is spared the items that a human does better on, and none that only their labels could single out.
    """

    name = "triage"
    filters = True

    def filter_score(self, output: Output) -> Tensor:
        """The larger of the differences in cost and in log loss, the model's taken above the labels' own entropy.

        By cost alone, every item that the model just gets right would stay, and hold its boundary where it is.
        """
        if not self.shape.classes:
            return self.score(output)
        log_q, human = output.extra[:, :-1].log_softmax(-1), output.extra[:, -1]
        misfit = (log_q.exp() * (log_q - output.logits.log_softmax(-1))).sum(-1)
        in_log_loss = (misfit - F.softplus(human)) * self.mistake_cost(log_q.exp()) - self.price
        return torch.maximum(self.score(output), in_log_loss)

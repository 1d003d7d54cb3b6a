"""Published ways to choose among reviewers. Each gives, for every reviewer, the logit of their being right."""

import torch
from torch import Tensor, nn

from datamodules.batches import Batch
from triage.methods import losses
from triage.methods.base import Activations, Method, Output


class _ForTeams(Method):
    routing = "reviewers"

    def by_reviewer(self, output: Output) -> Tensor:
        """(n, J) higher where that reviewer should take the item."""
        raise NotImplementedError

    def score(self, output: Output) -> Tensor:
        return self.by_reviewer(output).amax(-1)

    def evidence(self, output: Output) -> dict[str, Tensor]:
        return {"by_reviewer": self.by_reviewer(output)}

    def reviewers_loss(self, output: Output, batch: Batch) -> Tensor:
        """Over those who saw the item."""
        assert batch.answers is not None
        is_right = (batch.answers == batch.label[:, None]).float().masked_fill(batch.answers.isnan(), torch.nan)
        return losses.binary_cross_entropy(output.extra, is_right).sum(-1)


class TeamOneVsAll(_ForTeams):
    """Verma, Barrejón and Nalisnick (2023): a binary problem for each class and for each reviewer."""

    name = "team_one_vs_all"

    def build(self, encoder: nn.Module) -> None:
        self.reviewers = nn.Linear(self.shape.last_width, self.shape.reviewers)

    def forward(self, activations: Activations) -> Tensor:
        return self.reviewers(activations.hidden).float()

    def loss(self, output: Output, batch: Batch) -> Tensor:
        return losses.binary_cross_entropy(output.logits, batch.target).sum(-1) + self.reviewers_loss(output, batch)

    def by_reviewer(self, output: Output) -> Tensor:
        return output.extra.sigmoid() - output.logits.amax(-1, keepdim=True).sigmoid()


class DeCCaF(_ForTeams):
    """Alves et al. (2024): a classifier, and one model of every reviewer's being right, both weighted by cost."""

    name = "deccaf"
    width = 32

    def build(self, encoder: nn.Module) -> None:
        self.item = nn.Linear(self.shape.width, self.width)
        self.reviewer = nn.Parameter(torch.zeros(self.shape.reviewers, self.width))
        self.is_right = nn.Sequential(nn.ReLU(), nn.Linear(self.width, 1))

    def forward(self, activations: Activations) -> Tensor:
        return self.is_right(self.item(activations.features.detach())[:, None] + self.reviewer)[..., 0].float()

    def loss(self, output: Output, batch: Batch) -> Tensor:
        return self.mistake_cost(batch.target) * super().loss(output, batch)

    def critic_loss(self, output: Output, batch: Batch) -> Tensor:
        return self.mistake_cost(batch.target) * self.reviewers_loss(output, batch)

    def evidence(self, output: Output) -> dict[str, Tensor]:
        """The weights have tilted its probabilities, and the costs must not count twice."""
        return super().evidence(output) | {"logits": output.logits - self.costs.sum(1).clamp(min=1e-12).log()}

    def by_reviewer(self, output: Output) -> Tensor:
        return output.extra.sigmoid() - output.confidence[:, None]

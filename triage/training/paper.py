"""The two stages of `triage_paper`, in one `trainer.fit`."""

from copy import deepcopy
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.batches import Batch
from datamodules.errors import InputError
from datamodules.own_loaders import as_batch
from triage.config import OptimizerConfig
from triage.decision.costs import Costs
from triage.decision.figures import Performance
from triage.decision.policy import Policy
from triage.methods import Activations, Output, losses
from triage.methods.network import TriageModel
from triage.methods.paper import TriagePaper
from triage.models.embedder import Embedder
from triage.training.module import DEFAULT_BUDGET, TriageModule
from triage.training.progress import BestWeights
from triage.training.scored import Scored


class PaperModule(TriageModule):
    """The first half of the trainer's epochs trains the model, with no warm-up; the second half trains the router."""

    stages = 2

    def __init__(
        self,
        model: TriageModel,
        budget: float = DEFAULT_BUDGET,
        optimizer: OptimizerConfig | None = None,
        costs: Costs | None = None,
        policy: Policy | None = None,
    ) -> None:
        super().__init__(model, budget, 0, optimizer, costs, policy)
        self.previous = deepcopy(self._predictor).requires_grad_(False)
        """The model as it was when the epoch began."""

    @property
    def _predictor(self) -> nn.Sequential:
        return nn.Sequential(*self.model.embedder(), self.model.head)

    @property
    def _encoders(self) -> list[nn.Module]:
        return [*super()._encoders, self.previous[0]]

    @property
    def _method(self) -> TriagePaper:
        return cast(TriagePaper, self.model.method)

    @property
    def _router_epoch(self) -> int:
        """0 in the router's first epoch, and negative before it."""
        return self.current_epoch - cast(int, self.trainer.max_epochs) // 2

    def configure_optimizers(self) -> Any:
        if (self.trainer.max_epochs or -1) % 2 or self.trainer.max_steps != -1:
            raise InputError(
                "triage_paper needs an even max_epochs and no max_steps: half the epochs are the router's."
            )
        return super().configure_optimizers()

    def on_train_epoch_start(self) -> None:
        if self._router_epoch == 0:
            self.best.restore(self.model)
            self.best = BestWeights()
        self.previous.load_state_dict(self._predictor.state_dict())

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        batch = as_batch(batch, self.costs.classes)
        with torch.no_grad():
            features, logits = _predict(self.previous.eval(), batch)
        selections = self._apply_rule(self._method.loss_difference(logits, batch.label, batch.human_error), batch)
        if self._router_epoch < 0:
            output = Output(_predict(self._predictor, batch)[1], logits[:, :0])
            loss = selections.kept.mean(self._method.loss(output, batch))
        else:
            choices = (~selections.kept.own).float().masked_fill(batch.human_error.isnan(), torch.nan)
            defer_logit = self._method(Activations(batch.inputs, features, features, logits))[:, 0]
            loss = selections.present.mean(losses.binary_cross_entropy(defer_logit, choices))
        return self._reaching_every_weight(self.running.add(loss, selections, self.global_step))

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Under DDP the idle network has zero gradients, on which momentum and weight decay would still act."""
        (self._method if self._router_epoch < 0 else self._predictor).zero_grad()

    def _validation_scores(self, scored: Scored) -> np.ndarray:
        """Until the router is trained, the rule's own."""
        if self._router_epoch >= 0 or self.trainer.state.fn != "fit":
            return super()._validation_scores(scored)
        human_error = Performance.of_human(self._latest[1], self.costs).error.values
        return (
            self._method.loss_difference(scored["logits"], scored["label"], torch.tensor(human_error))
            .nan_to_num()
            .numpy()
        )


def _predict(predictor: nn.Sequential, batch: Batch) -> tuple[Tensor, Tensor]:
    *layers, head = predictor
    features = Embedder(*layers)(batch.inputs)
    return features, head(features).float()

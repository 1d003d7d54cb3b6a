"""Differentiable learning under triage."""

import math
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from datamodules.batches import CPU, Batch, to_device
from datamodules.errors import InputError
from datamodules.module import TriageDataModule
from datamodules.own_loaders import as_batch
from datamodules.stream import Rounds
from triage.config import OptimizerConfig
from triage.decision.costs import Costs
from triage.decision.figures import summary
from triage.decision.held_out import HeldOut
from triage.decision.policy import Policy
from triage.decision.selection import quick_figures
from triage.decision.storage import from_plain, to_plain
from triage.decision.system import System
from triage.methods import Output
from triage.methods.network import TriageModel
from triage.methods.paper import TriagePaper
from triage.models.precision import refuse_precision, store_in
from triage.training import checkpoints, distributed
from triage.training.filter import BatchFilter, Selections
from triage.training.finishing import Scorer, Tested
from triage.training.optimizer import build_optimizer, schedule
from triage.training.progress import BestWeights, RunningLoss, Weights, copy_weights, random_state, restore_random_state
from triage.training.scored import Scored, gather, score_batch

DEFAULT_BUDGET = 0.2
LOGS_PER_WAIT = 10
"""On a GPU, this many points of the loss curve are fetched together."""


class TriageModule(LightningModule):
    """Trains a model while the threshold rule filters each mini-batch (Okati, De and Gomez-Rodriguez, 2021).

    `trainer.fit` warms up, trains under triage, and ends by handing the best weights' predictions on held-out items to
    the decision layer, which gives `system`.

    Args:
        model: From `build_model`.
        budget: Reviews per item: the largest share of items that the human takes.
        warmup: Share of the steps that train on every item.
        optimizer: Learning rates and weight decay.
        costs: Default: every mistake costs 1.
        policy: Whether to combine, choose and ask again. Its budget is replaced by `budget`.
    """

    stages = 1
    """How many equal parts the trainer's epochs are divided into."""

    def __init__(
        self,
        model: TriageModel,
        budget: float = DEFAULT_BUDGET,
        warmup: float = 0.67,
        optimizer: OptimizerConfig | None = None,
        costs: Costs | None = None,
        policy: Policy | None = None,
    ) -> None:
        super().__init__()
        # A checkpoint gives the last three as plain values.
        self.optimizer_config = OptimizerConfig.model_validate(optimizer or {})
        self.costs: Costs = from_plain(costs) or Costs.of_errors(model.head.shape.classes)
        self.policy: Policy = replace(from_plain(policy) or Policy(), budget=budget)
        if not 0 <= budget <= self.policy.most:
            raise InputError(f"The budget counts reviews per item, from 0 to {self.policy.most}, not {budget}.")
        if self.costs.classes != model.head.shape.classes:
            raise InputError(
                f"The costs are for {self.costs.classes} classes, and the model has {model.head.shape.classes}."
            )
        if isinstance(model.method, TriagePaper) != (self.stages == 2):
            raise InputError("The method triage_paper trains with PaperModule, and every other with TriageModule.")
        self.model, self.warmup, self.running = model.train(), warmup, RunningLoss()
        model.method.set_costs(self.costs)
        settings = {"budget": budget, "warmup": warmup, "costs": self.costs, "policy": self.policy}
        self.save_hyperparameters(to_plain(settings) | {"optimizer": self.optimizer_config.model_dump()}, logger=False)
        self.tested: Tested | None = None
        self._parts: list[Scored] = []
        self._steps, self._began_in_format = 0, checkpoints.FORMAT
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.filter, self.best = BatchFilter(), BestWeights()
        self.unfiltered: Weights = {}
        """The last weights before the filter started."""
        self._validated: list[tuple[Weights, Scored]] = []
        """What `best` and `unfiltered` gave in validation."""
        self.system: System | None = None
        self._scored: Scored | None = None
        self._held_out: HeldOut | None = None
        self.is_filtered = False
        self._random_state: list[Any] | None = None

    @property
    def budget(self) -> float:
        return self.policy.budget

    def forward(self, inputs: Any) -> Output:
        return self.model(inputs)

    def to(self, *arguments: Any, **options: Any) -> Self:
        """Of a precision such as bf16-true, only the encoders take the dtype."""
        if arguments or options.keys() != {"dtype"}:
            return super().to(*arguments, **options)
        for encoder in self._encoders:
            store_in(encoder, options["dtype"])
        return self

    def double(self) -> Self:
        return self.to(dtype=torch.float64)

    @property
    def _encoders(self) -> list[nn.Module]:
        return self.model.encoders

    def setup(self, stage: str) -> None:
        distributed.refuse_sharding(self.trainer.strategy)
        if stage == "fit":
            refuse_precision(self.trainer.precision)
            distributed.keep_fused_activations(self.trainer)
            self._start_afresh()  # a checkpoint is loaded after this
        self._prepare_data()

    def configure_optimizers(self) -> Any:
        if self.trainer.max_epochs in (None, -1) and self.trainer.max_steps == -1:
            raise InputError("Give the Trainer max_epochs or max_steps: the warm-up and schedule are shares of them.")
        self._steps = max(1, int(self.trainer.estimated_stepping_batches) // self.stages)
        # Lightning cannot clip a fused optimiser's gradients under mixed precision.
        optimizer = build_optimizer(self.model, self.optimizer_config, fused=not self.trainer.gradient_clip_val)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: schedule(step % self._steps, self._steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    @property
    def filters(self) -> bool:
        """At a budget of 0, every method trains as one without a filter does."""
        return self.model.method.filters and self.budget > 0

    @property
    def warmup_steps(self) -> int:
        return int(self.warmup * self._steps)

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        method, batch = self.model.method, as_batch(batch, self.costs.classes)
        output = self.model(batch.inputs)
        with torch.no_grad():
            scores = method.filter_score(output) if self.filters and self.global_step >= self.warmup_steps else None
        selections = self._apply_rule(scores, batch)
        loss = self.running.add(selections.kept.mean(method.loss(output, batch)), selections, self.global_step)
        if (critic_loss := method.critic_loss(output, batch)) is not None:
            loss = loss + selections.present.mean(critic_loss)
        return self._reaching_every_weight(loss)

    def on_train_batch_end(self, *_: Any) -> None:
        if self.global_step >= self._steps * self.stages:
            # Only validated weights can be kept, and max_steps or a validation interval may pass over the last ones.
            self.trainer.check_val_every_n_epoch, self.trainer.should_stop = 1, True
        windows = 1 if self.device.type == "cpu" else LOGS_PER_WAIT
        if len(self.running.steps) >= windows * self._log_window:
            self._log_losses()

    def on_validation_start(self) -> None:
        self._log_losses()

    on_train_epoch_end = on_validation_start

    @property
    def _log_window(self) -> int:
        return self.trainer.log_every_n_steps or 50  # type: ignore[attr-defined]

    def _log_losses(self) -> None:
        for step, loss, dropped in self.running.flush(self._log_window, self.trainer.strategy.reduce):
            if not math.isfinite(loss):
                raise InputError(f"The loss is {loss} at step {step}. Lower the learning rate.")
            self.trainer.progress_bar_metrics["loss"] = loss
            for logger in self.loggers:
                logger.log_metrics({"train/loss": loss, "train/dropped": dropped}, step)

    def validation_step(self, batch: Any, batch_idx: int = 0) -> None:
        self._parts.append(score_batch(self.model, as_batch(batch, self.costs.classes), self.device))

    test_step = validation_step

    def on_validation_epoch_end(self) -> None:
        scored = self._gather_parts()
        if self.trainer.sanity_checking:
            return
        self._latest = scored, self.scorer().outcomes(scored)
        self.log_dict({f"val/{name}": value for name, value in self._validation_figures(self.budget).items()})
        if self.trainer.state.fn == "fit":
            before = self.best.weights, self.unfiltered
            self.offer_weights({self.budget: self.best})
            kept = self.best.weights, self.unfiltered
            self._validated = [pair for pair in self._validated if any(pair[0] is weights for weights in kept)]
            self._validated += [(new, scored) for old, new in zip(before, kept, strict=True) if new is not old]

    def offer_weights(self, keepers: dict[float, BestWeights]) -> None:
        """Offer the weights to each budget's keeper, with their latest validation cost at that budget."""
        snapshot = cache(lambda: copy_weights(self.model))
        if self.filters and self.global_step <= self.warmup_steps:
            self.unfiltered = snapshot()
            return
        for budget, keeper in keepers.items():
            figures = self._validation_figures(budget)
            keeper.offer(snapshot, self.global_step, figures["system_cost"], figures["system_cost_se"])

    def predict_step(self, batch: Any, batch_idx: int = 0) -> Any:
        """A stream's rounds are left to the `OnlineMediation` callback."""
        if isinstance(batch, Rounds):
            return ()
        return self.model(batch.inputs if isinstance(batch, Batch) else batch[0] if isinstance(batch, list) else batch)

    def on_train_end(self) -> None:
        self.finish(self.best, self.policy)

    def on_test_start(self) -> None:
        if self.system is None or self.system.policy.budget != self.budget:  # restored from a checkpoint
            self.finish(self.best, self.policy)

    def on_test_epoch_end(self) -> None:
        scored = self._gather_parts()
        if self.system is None:
            raise InputError("The model has no threshold. Fit it with a validation loader first.")
        predictions, outcomes = self.scorer().labelled(scored)
        performances = self.system.performances(predictions, outcomes)
        self.tested = Tested(predictions, performances, figures := summary(performances, outcomes))
        self.log_dict({f"test/{name}": float(value) for name, value in figures.items()})

    def scorer(self, data: Any = None) -> Scorer:
        if data is None:
            data = self.trainer.datamodule  # type: ignore[attr-defined]
            data = data if isinstance(data, TriageDataModule) else self.trainer.val_dataloaders
        return Scorer(self.model, data, self.costs, self.device)

    def finish(self, best: BestWeights, policy: Policy, data: Any = None) -> None:
        """Load `best`, or the unfiltered weights unless held-out items support the filter, and fit the system."""
        scorer = self.scorer(data)
        if scorer.data is None:
            best.restore(self.model)
            return
        candidates = {False: self.unfiltered} if self.unfiltered else {}
        if candidates and not any(weight.requires_grad for weight in self.model.embedder().parameters()):
            # The critic has gone on learning from the same features, and from every item.
            candidates[False] = self.unfiltered | {n: w for n, w in best.weights.items() if n.startswith("method.")}
        if best.weights or not candidates:
            candidates[self.filters] = best.weights
        self.is_filtered, self._scored, self._held_out = scorer.best_of(candidates, policy, self._validated)
        self.system = self._held_out.calibrate(policy)

    def held_out(self, data: Any) -> HeldOut:
        """The finished model's predictions on the held-out items of `data`."""
        if self._held_out is None:
            scorer = self.scorer(data)
            self._held_out = scorer.held_out(self._scored or scorer.score_held_out(), self.is_filtered)
        return self._held_out

    def get_extra_state(self) -> dict[str, Any]:
        """In the state dict, because that is all that a spawned process hands back."""
        return {"system": to_plain(self.system), "scored": self._scored, "is_filtered": self.is_filtered}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.system, self._held_out, self.is_filtered = from_plain(state["system"]), None, state["is_filtered"]
        self._scored = to_device(state["scored"], CPU)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["triage"] = {
            "format": checkpoints.FORMAT,
            "began_in_format": self._began_in_format,
            "best": vars(self.best),
            "unfiltered": self.unfiltered,
            "earlier_scores": self.filter.earlier,
            "random": random_state(self.device),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.system and self._trainer and Path(self.trainer.ckpt_path or "").name.startswith("hpc_ckpt_"):
            checkpoint["state_dict"] = self.state_dict()  # on SLURM, `test` reloads that stale file unasked
            return
        checkpoints.migrate(checkpoint, self.costs.classes)
        state, system = checkpoint["triage"], checkpoint["state_dict"]["_extra_state"]["system"]
        self.best, self.unfiltered = BestWeights(**state["best"]), state["unfiltered"]
        self.filter.earlier, self._random_state = state["earlier_scores"], state["random"]
        self._began_in_format = state["began_in_format"]
        if self._began_in_format < 3:
            self.model = checkpoints.restore_model(self.model, checkpoint["state_dict"], self._began_in_format)
            self.model.method.set_costs(self.costs)
        if self._began_in_format == 1 and system and self.budget == DEFAULT_BUDGET:  # it kept its budget nowhere else
            self.policy = replace(self.policy, budget=system["policy"]["budget"])
        self._prepare_data()

    def _prepare_data(self) -> None:
        if self._trainer and isinstance(data := self.trainer.datamodule, TriageDataModule):  # type: ignore[attr-defined]
            data.serves_answers = self.model.method.routing == "reviewers"
            if self._began_in_format < 3:
                checkpoints.restore_data(data, self.model.encoder, self._began_in_format)

    def on_train_start(self) -> None:
        self.model.train()
        if self._random_state:
            restore_random_state(self._random_state, self.global_rank, self.device)
        elif self.global_rank:  # or every process would drop the same units
            torch.manual_seed(torch.initial_seed() + self.global_rank)
        self._random_state = None

    def _apply_rule(self, scores: Tensor | None, batch: Batch) -> Selections:
        return self.filter(scores, batch.row >= 0, min(self.budget, 1), self._trainer)

    def _validation_scores(self, scored: Scored) -> np.ndarray:
        return scored["score"].numpy()

    def _validation_figures(self, budget: float) -> dict[str, float]:
        scored, outcomes = self._latest
        return quick_figures(scored["logits"].numpy(), self._validation_scores(scored), outcomes, self.costs, budget)

    def _reaching_every_weight(self, loss: Tensor) -> Tensor:
        is_shared = self._trainer is not None and self.trainer.world_size > 1
        return distributed.reaching_every_weight(loss, self) if is_shared else loss

    def _gather_parts(self) -> Scored:
        parts, self._parts = self._parts, []
        return gather(parts)

"""Online mediation as a Lightning callback."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning_utilities import apply_to_collection
from torch import Tensor

from datamodules.batches import to_device
from datamodules.errors import InputError
from datamodules.stream import Rounds
from triage.config import MediationConfig
from triage.mediation.build import build_mediator
from triage.mediation.posteriors.online_gp import typical_distance
from triage.mediation.session import Session
from triage.methods.network import TriageModel
from triage.models.precision import full_precision

STATE_FORMAT = 1


class OnlineMediation(Callback):
    """Mediates the `Rounds` of `trainer.predict(module, stream.loader(inputs))`, item by item.

    The module's model learns in place, and only from the labels that were requested. The mediator's state goes into the
    trainer's checkpoints; given one as `ckpt_path`, the callback passes over the rounds already played.

    Args:
        config: The policy, the posterior and the costs.
        seed: Of the posterior's samples and the policy's coins.
        warm_start: For a trained module, what its data showed about the humans: `describe_humans(module, data)`.
        unlabelled: A batch of inputs that sets the kernels' length scales. Default: the stream's first batch.
        checkpoint: A file to rewrite after every batch of rounds.
    """

    def __init__(
        self,
        config: MediationConfig | None = None,
        seed: int = 0,
        warm_start: dict[str, Any] | None = None,
        unlabelled: Any = None,
        checkpoint: str | Path | None = None,
    ) -> None:
        self.config, self.seed = config or MediationConfig(), seed
        self.warm_start, self.unlabelled, self.checkpoint = warm_start, unlabelled, checkpoint
        self.session: Session | None = None
        self._restored: dict[str, Any] = {}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "predict":
            refuse_several_processes(trainer)

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not isinstance(batch, Rounds):
            return
        model = pl_module.model
        assert isinstance(model, TriageModel)
        # Lightning predicts in inference mode, whose tensors cannot be learnt from.
        with torch.inference_mode(False), torch.no_grad(), full_precision(model, pl_module.device):
            inputs = apply_to_collection(batch.inputs, Tensor, Tensor.clone)
            session = self.session = self.session or self._start(model, inputs, pl_module.device)
            before, lessons = len(session.history), session.examples + session.mediator.requests
            session.play(batch, inputs if self.config.trains_encoder else model.embedder()(inputs))
            if self._restored or session.examples + session.mediator.requests > lessons:
                model.head.load_state_dict(self._head.state_dict())
        if len(session.history) == before:
            return
        if self.config.posterior != "gp" and session.mediator.requests:
            pl_module.system = None  # type: ignore[assignment]  # it was set for other weights
        for logger in trainer.loggers:
            totals = {f"mediation/{name}": value for name, value in self.totals().items()}
            logger.log_metrics(
                totals | {"mediation/round": len(session.history)}, trainer.global_step + len(session.history)
            )
        if self.checkpoint:
            trainer.save_checkpoint(self.checkpoint, weights_only=False)

    def totals(self) -> dict[str, float]:
        """Cost, mistakes, requests and the other counts, over the rounds so far."""
        if self.session is None:
            raise InputError("Nothing has been mediated yet. Pass a stream's loader to `trainer.predict`.")
        return self.session.totals()

    def state_dict(self) -> dict[str, Any]:
        return {"format": STATE_FORMAT, "session": self.session.state_dict()} if self.session else self._restored

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict["format"] > STATE_FORMAT:
            raise InputError("This checkpoint was written by a newer lightning-triage. Upgrade to open it.")
        self.session, self._restored = None, state_dict

    def _start(self, model: TriageModel, inputs: Any, device: torch.device) -> Session:
        unlabelled = model.embedder()(inputs if self.unlabelled is None else to_device(self.unlabelled, device))
        self._head = deepcopy(model.head).cpu()
        session = Session(
            build_mediator(
                self.config,
                self._head,
                typical_distance(unlabelled),
                self.seed,
                encoder=model.embedder(),
                warm_start=self.warm_start,
            )
        )
        if self._restored:
            session.load_state_dict(self._restored["session"])
        return session


def refuse_several_processes(trainer: Trainer) -> None:
    if trainer.world_size > 1:
        raise InputError(
            "Mediation is sequential: each answer changes the next decision, so it cannot run under DDP. "
            "Use one device. `triage mediate --workers N` spreads independent runs over processes."
        )

"""The recipe of Okati, De and Gomez-Rodriguez (2021). `PaperModule` runs its two stages."""

from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from datamodules.inputs.others import MixedBatch
from triage.methods import losses
from triage.methods.base import Activations, Method, Output
from triage.models.head import Head
from triage.models.precision import encode


class TriagePaper(Method):
    """Filter by each item's realised loss; then a second network, on the input alone, imitates the filter."""

    name = "triage_paper"
    filters = True
    blends = False
    handles_regression = True

    def build(self, encoder: nn.Module) -> None:
        self.encoder = deepcopy(encoder)
        self.router = Head(replace(self.shape, classes=1, hidden=self.shape.hidden or (64,)))

    def forward(self, activations: Activations) -> Tensor:
        is_fixed = next(self.encoder.parameters(), None) is None  # then the two networks share their features
        features = activations.features
        if not is_fixed:
            inputs = activations.inputs
            own = encode(self.encoder, inputs.main if isinstance(inputs, MixedBatch) else inputs)
            own = own * getattr(self.encoder, "output_scale", 1.0)
            features = torch.cat([own, features[:, own.shape[1] :].detach()], -1)
        return self.router(features).float()

    def loss_difference(self, logits: Tensor, label: Tensor, human_error: Tensor) -> Tensor:
        """The model's loss minus the human's; NaN where no human saw the item."""
        if not self.shape.classes:
            return losses.squared_error(logits, label[:, None]) - human_error
        return F.cross_entropy(logits, label, reduction="none") - losses.human_log_loss(1 - human_error)

    def score(self, output: Output) -> Tensor:
        return output.extra[:, 0]

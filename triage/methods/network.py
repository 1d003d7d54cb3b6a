"""A model is an encoder, a head that predicts, and a method with its loss and its own layers."""

from typing import Any

import torch
from torch import Tensor, nn

from triage.decision.predictions import Predictions
from triage.methods import Activations, Output, find_method
from triage.models.embedder import CONTEXT_WIDTH, Embedder
from triage.models.head import Head, HeadShape, Standardize


class TriageModel(nn.Module):
    """
    Args:
        encoder: Any module from a batch of inputs to (n, width) features.
        shape: The head's layers.
        method: The name or import path of a `Method`.
        options: The method's own, such as `alpha`.
    """

    def __init__(self, encoder: nn.Module, shape: HeadShape, method: str = "triage", **options: float) -> None:
        super().__init__()
        self.encoder = encoder
        self.scale = Standardize(shape.width - CONTEXT_WIDTH * bool(shape.context))
        self.context = nn.Sequential(nn.Linear(shape.context, CONTEXT_WIDTH), nn.GELU()) if shape.context else None
        self.head = Head(shape)
        # Methods then differ in nothing but what they do: not in the random numbers that training goes on to draw.
        with torch.random.fork_rng(devices=[]):
            self.method = find_method(method)(encoder, shape, **options)

    @property
    def encoders(self) -> list[nn.Module]:
        """The model's, and the method's own if it has one."""
        return [module for name, module in self.named_modules() if name in ("encoder", "method.encoder")]

    def embedder(self, frozen_encoder: nn.Module | None = None) -> Embedder:
        """The layers below the head. A model that was trained on embeddings is given the encoder that made them."""
        return Embedder(self.encoder if frozen_encoder is None else frozen_encoder, self.scale, self.context)

    def forward(self, inputs: Any, frozen_encoder: nn.Module | None = None) -> Output:
        features = self.embedder(frozen_encoder)(inputs)
        with torch.autocast(features.device.type, enabled=False):
            hidden = self.head.body(features)
            logits = self.head.predict(hidden)
        return Output(logits, self.method(Activations(inputs, features, hidden, logits)))

    def hand_over(self, inputs: Any, frozen_encoder: nn.Module | None = None) -> dict[str, Tensor]:
        """The fields of `Predictions`. The score is always among them."""
        output = self(inputs, frozen_encoder)
        return {
            "logits": output.logits,
            "context": output.logits[:, :0],
            "score": self.method.score(output),
        } | self.method.evidence(output)

    def predictions(self, fields: dict[str, Any]) -> Predictions:
        """From `hand_over`'s fields on the CPU."""
        return Predictions.of_fields(fields, self.method.routing)

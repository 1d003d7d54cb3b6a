"""MC dropout: on the head alone, over features that are computed once, or on the whole network."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from datamodules.batches import CPU, to_device
from datamodules.inputs.tokens import TokenBatch
from triage.mediation.posteriors.base import Posterior
from triage.models.head import Head
from triage.models.precision import encode

REPLAY_STEPS = 4
REPLAY_BATCH = 32
FRESH_LR, WARM_LR, ENCODER_LR = 3e-3, 1e-4, 2e-5


class DropoutPosterior(Posterior):
    """Draws its own masks, so the head is never switched to training mode and no other use of it changes.

    After each label it takes a few steps on that label and on earlier ones, of which it keeps the latest `memory`.
    """

    state: ClassVar[tuple[str, ...]] = ("head", "optimizer", "items", "labels")

    def __init__(self, head: Head, memory: int = 4096, is_warm: bool = False) -> None:
        self.head, self.memory = head, memory
        self.optimizer = torch.optim.AdamW(head.parameters(), WARM_LR if is_warm else FRESH_LR, fused=True)
        self.items: list[Any] = []
        self.labels: list[int] = []

    def sample(self, items: Any, samples: int, generator: torch.Generator) -> Tensor:
        with torch.no_grad():
            return self._logits(items, samples, generator).mT

    def learn(self, item: Any, label: int, generator: torch.Generator) -> None:
        self.items.append(self._stored(item))
        self.labels.append(label)
        del self.items[: -self.memory], self.labels[: -self.memory]
        size = min(len(self.labels), REPLAY_BATCH)
        for rows in torch.randint(len(self.labels), (REPLAY_STEPS, size), generator=generator).tolist():
            rows[0] = -1
            with torch.enable_grad():
                logits = self._logits(self._join([self.items[row] for row in rows]), 1, generator)[:, 0]
                F.cross_entropy(logits, torch.tensor([self.labels[row] for row in rows])).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()

    def _stored(self, item: Any) -> Any:
        return item.clone() if isinstance(item, Tensor) else item  # a view would keep its whole batch alive

    def _join(self, items: list[Any]) -> Any:
        return torch.cat(items)

    def _logits(self, items: Any, samples: int, generator: torch.Generator) -> Tensor:
        """(n, samples, K). The layers before the first dropout run once."""
        return self._through_head(items[:, None], samples, generator)

    def _through_head(self, hidden: Tensor, samples: int, generator: torch.Generator) -> Tensor:
        for layer in self.head.body:
            if isinstance(layer, nn.Dropout):
                kept = torch.rand(len(hidden), samples, hidden.shape[-1], generator=generator).ge_(layer.p)
                hidden = hidden / (1 - layer.p) * kept
            else:
                hidden = layer(hidden)
        return self.head.predict(hidden)


class NetworkDropoutPosterior(DropoutPosterior):
    """Samples the encoder too, as one batch of copies, and lets it learn. Only the encoder is on the device."""

    state = (*DropoutPosterior.state, "encoder")

    def __init__(self, encoder: nn.Module, head: Head, memory: int = 4096, is_warm: bool = False) -> None:
        super().__init__(head, memory, is_warm)
        self.encoder, self.device = (
            encoder,
            next(chain(encoder.parameters(), encoder.buffers(), head.parameters())).device,
        )
        if weights := [weight for weight in encoder.parameters() if weight.requires_grad]:
            self.optimizer.add_param_group({"params": weights, "lr": ENCODER_LR})

    def prepare(self, inputs: Any) -> Sequence[Any]:
        return split_batch(to_device(inputs, CPU))

    def features(self, item: Any) -> Tensor:
        return self._steady_features(item).cpu()

    @torch.no_grad()
    def sample_with_features(self, item: Any, samples: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Both come from the device together, so that a round waits for it once."""
        both = torch.cat([self._steady_features(item), self._sampled_features(item, samples, generator)]).cpu()
        return self._through_head(both[None, 1:], samples, generator).mT, both[:1]

    def _join(self, items: list[Any]) -> Any:
        return join_items(items)

    def _logits(self, items: Any, samples: int, generator: torch.Generator) -> Tensor:
        features = self._sampled_features(items, samples, generator).cpu()
        return self._through_head(features.unflatten(0, (-1, samples)), samples, generator)

    def _steady_features(self, items: Any) -> Tensor:
        with torch.no_grad(), _mode(self.encoder, stochastic=False):
            return self._encode(items, copies=1)

    def _sampled_features(self, items: Any, samples: int, generator: torch.Generator) -> Tensor:
        seed = int(torch.randint(2**62, (), generator=generator))
        devices = [] if self.device == CPU else [self.device]
        with torch.random.fork_rng(devices, device_type=self.device.type), _mode(self.encoder, stochastic=True):
            torch.manual_seed(seed)
            return self._encode(items, samples)

    def _encode(self, items: Any, copies: int) -> Tensor:
        singles = [items] if type(items) is tuple else split_batch(items)
        return encode(
            self.encoder, to_device(join_items([item for item in singles for _ in range(copies)]), self.device)
        )


def split_batch(inputs: Any) -> Sequence[Any]:
    """Single items as tensors or plain tuples, which can be stored without pickle."""
    return inputs.texts() if isinstance(inputs, TokenBatch) else inputs.split(1)


def join_items(items: list[Any]) -> Any:
    return torch.cat(items) if isinstance(items[0], Tensor) else TokenBatch.of_texts(items)


@contextmanager
def _mode(encoder: nn.Module, stochastic: bool) -> Iterator[None]:
    """Attention dropout follows its parent's mode, not an nn.Dropout's, so every module switches but BatchNorm."""
    modes = {module: module.training for module in encoder.modules()}
    try:
        for module in modes:
            module.training = stochastic and not isinstance(module, nn.modules.batchnorm._BatchNorm)
        yield
    finally:
        for module, was_training in modes.items():
            module.training = was_training

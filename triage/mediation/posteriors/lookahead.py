"""Predict a stream's next inputs together, since only their labels are unknown."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from triage.mediation.posteriors.online_gp import OnlineGP

WINDOW = 128


class Lookahead:
    """Gives what `gp` would, up to rounding, and spares it the call per round.

    It holds the joint posterior of a window of expected items, and conditions that on each observation.
    The GP takes all of a window's observations in one step, before anything else reads it.
    """

    def __init__(self, gp: OnlineGP) -> None:
        self._gp = gp
        self._expected: Sequence[Tensor] = ()
        self._position: dict[Tensor, int] = {}  # a tensor is hashed by its identity
        self._window: _Window | None = None

    @property
    def count(self) -> int:
        """Of observations."""
        return (self._window or self._gp).count

    def expect(self, items: Sequence[Tensor]) -> None:
        """These (1, d) tensors come next, in this order."""
        self.settled()
        self._expected = items
        self._position = {item: at for at, item in enumerate(items)} if len(items) > 1 else {}

    def settled(self) -> OnlineGP:
        """The GP, with every observation in it."""
        window, self._window = self._window, None
        if window and window.observed:
            items, targets, noise = zip(*window.observed, strict=True)
            self._add(torch.cat(items), np.stack(targets, 1), np.stack(noise, 1))
        return self._gp

    def predict(self, items: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """(K, n) means and (noise_models, n) variances."""
        if window := self._window_around(items):
            return window.predict(self._position[items])
        mean, variance = self.settled().predict(items)
        return mean.numpy(), variance.numpy()

    def add(self, item: Tensor, target: np.ndarray, noise: np.ndarray) -> None:
        """Observe the (K,) `target`, with (noise_models,) `noise`."""
        if not (window := self._window_around(item)):
            self.settled()
            self._add(item, target[:, None], noise[:, None])
            return
        window.observe(self._position.pop(item), item, target, noise)
        if len(window.observed) == self._gp.room:  # the GP turns sparse here, which the window knows nothing of
            self.settled()

    def _window_around(self, item: Tensor) -> "_Window | None":
        if (at := self._position.get(item)) is None:
            return None
        if not self._window or at not in self._window.span:
            self._window = _Window(self.settled(), torch.cat([*self._expected[at : at + WINDOW]]), at)
        return self._window

    def _add(self, *observations: Tensor | np.ndarray) -> None:
        self._gp.add(*map(torch.as_tensor, observations))


class _Window:
    def __init__(self, gp: OnlineGP, points: Tensor, start: int) -> None:
        self.span = range(start, start + len(points))
        self.fits, self.covariance = (values.numpy() for values in gp.joint(points))
        self.variance = self.covariance.diagonal(0, 1, 2).copy()
        self.target_sum, self.count = gp.target_sum.numpy().copy(), gp.count
        self.observed: list[tuple[Tensor, np.ndarray, np.ndarray]] = []
        self.explained = np.zeros_like(self.covariance)
        """A row per observation, as in a Cholesky factor: the covariance has fallen by explainedᵀ · explained."""
        self._summarise()

    def predict(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        at = position - self.span.start
        return self.mean[:, at, None], self.variance[:, at, None]

    def observe(self, position: int, item: Tensor, target: np.ndarray, noise: np.ndarray) -> None:
        at, earlier = position - self.span.start, self.explained[:, : len(self.observed)]
        deviation = np.sqrt(self.variance[:, at] + noise)
        direction = (self.covariance[:, at] - (earlier[:, None, :, at] @ earlier)[:, 0]) / deviation[:, None]
        residual = np.array([target, np.ones_like(target)]) - self.fits[..., at]
        self.fits += (residual / deviation)[..., None] * direction
        self.variance -= direction**2
        self.explained[:, len(self.observed)] = direction
        self.observed.append((item, target, noise))
        self.target_sum += target[:, None]
        self.count += 1
        self._summarise()

    def _summarise(self) -> None:
        self.mean = OnlineGP.with_prior_mean(self.fits, self.target_sum, self.count)

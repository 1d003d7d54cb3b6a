"""The Dirichlet Gaussian process classifier (Milios et al., 2018)."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from triage.mediation.posteriors.base import Posterior
from triage.mediation.posteriors.lookahead import Lookahead
from triage.mediation.posteriors.online_gp import OnlineGP

PSEUDO_COUNT = 0.01
LENGTH_PER_DISTANCE = 1.4
VARIANCE = 25.0
REFIT_AT = (32, 64, 128, 256)


class GPPosterior(Posterior):
    """One regression per class on transformed labels, with a softmax over their samples.

    Args:
        distance: Between typical inputs. It sets the length scale, so no label does.
        capacity: Exact up to this many labels, and sparse after.
        refit: Fit a length scale per feature whenever the number of labels reaches one of REFIT_AT.
    """

    state = ("gp", "first_lengthscale", "early_labels")

    def __init__(
        self,
        width: int,
        classes: int,
        distance: float,
        capacity: int = 1024,
        refit: bool = False,
    ) -> None:
        self.first_lengthscale = torch.full((width,), LENGTH_PER_DISTANCE * distance, dtype=torch.float64)
        self.lookahead = Lookahead(OnlineGP(self.first_lengthscale, VARIANCE, classes, classes, capacity))
        self.last_refit = min(capacity, max(REFIT_AT)) if refit else 0
        self.early_labels: list[int] = []
        counts = PSEUDO_COUNT + np.eye(classes)
        self.noise_of_label = np.log(1 + 1 / counts)
        self.target_of_label = np.log(counts) - self.noise_of_label / 2

    @property
    def gp(self) -> OnlineGP:
        return self.lookahead.settled()

    def prepare(self, inputs: Tensor) -> Sequence[Tensor]:
        self.lookahead.expect(items := super().prepare(inputs))
        return items

    def sample(self, items: Tensor, samples: int, generator: torch.Generator) -> Tensor:
        mean, variance = self.lookahead.predict(items)
        noise = torch.randn(len(mean), samples, generator=generator).numpy()
        return torch.from_numpy(mean.T[..., None] + np.sqrt(np.maximum(variance, 1e-12)).T[..., None] * noise)

    def learn(self, item: Tensor, label: int, generator: torch.Generator) -> None:
        self.lookahead.add(item, self.target_of_label[label], self.noise_of_label[label])
        if len(self.early_labels) < self.last_refit:
            self.early_labels.append(label)
            if len(self.early_labels) in REFIT_AT:
                self._refit()

    def fit(self, inputs: Tensor, labels: ArrayLike) -> None:
        """Start over from many labels at once."""
        self.gp.fit(inputs, *self.observations(labels))

    def observations(self, labels: ArrayLike) -> tuple[Tensor, Tensor]:
        """The (K, n) regression targets and noise that stand for n labels."""
        both = np.stack([self.target_of_label, self.noise_of_label])[:, np.asarray(labels)]
        targets, noise = torch.from_numpy(both).mT
        return targets, noise

    def _refit(self) -> None:
        from triage.mediation.posteriors.lengthscales import fit_lengthscales

        gp = self.gp
        observed = (gp.basis[: gp.size] * gp.lengthscale, *self.observations(self.early_labels))
        gp.lengthscale = fit_lengthscales(*observed, gp.variance, gp.lengthscale, self.first_lengthscale)
        gp.fit(*observed)

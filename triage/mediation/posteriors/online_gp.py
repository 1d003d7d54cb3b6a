"""Gaussian process regression that takes observations as they come, in float64."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from triage.stateful import Stateful

GROWTH = 32
JITTER = 1e-5


class OnlineGP(Stateful):
    """K outputs with one Matérn 3/2 kernel, each with the mean of its targets as its prior mean.

    With k the kernel between an input and the basis, the posterior mean is m + kᵀ(weights − m · unit_weights), and the
    variance is variance + kᵀ · covariance · k. An observation changes these by rank one, in O(n²). It joins the basis,
    which is exact, until there are `capacity`; after that it is projected on the basis, at a constant cost (Csató and
    Opper, 2002).

    Args:
        lengthscale: (d,)
        noise_models: K if each output has its own noise, or 1 if they share it and so share their covariance.
    """

    state = ("lengthscale", "variance", "basis", "weights", "covariance", "inverse_gram", "target_sum", "size", "count")

    def __init__(self, lengthscale: Tensor, variance: float, outputs: int, noise_models: int, capacity: int) -> None:
        self.lengthscale, self.variance, self.capacity = lengthscale.double(), variance, capacity
        zeros = self.lengthscale.new_zeros
        # Padded with zeros, which add nothing to any product, so that growing seldom copies.
        self.basis = zeros(0, len(lengthscale))
        self.weights = zeros(2, outputs, 0)
        """For the targets, and for a target of one, which lets the prior mean move."""
        self.covariance = zeros(noise_models, 0, 0)
        self.inverse_gram = zeros(0, 0)
        self.target_sum = zeros(outputs, 1)
        self.size = self.count = 0

    @property
    def room(self) -> int:
        """How many more observations can join the basis."""
        return self.capacity - self.size

    def predict(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """(K, n) means and (noise_models, n) variances at (n, d) inputs."""
        k = self._kernel(inputs / self.lengthscale, self.basis)
        return self._mean(k), (self.covariance @ k.T).mul_(k.T).sum(1).add_(self.variance)

    def mean(self, inputs: Tensor) -> Tensor:
        return self._mean(self._kernel(inputs / self.lengthscale, self.basis))

    def joint(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """(2, K, n) fits to the targets and to ones, and the (noise_models, n, n) covariance, at (n, d) inputs."""
        return self._joint(inputs / self.lengthscale)[:2]

    def add(self, inputs: Tensor, targets: Tensor, noise: Tensor) -> None:
        """Observe (K, n) targets with (noise_models, n) noise. While there is `room`, n must not exceed it."""
        points, joining = inputs / self.lengthscale, min(len(inputs), self.room)
        if (lacking := self.size + joining - len(self.basis)) > 0:
            self._grow(min(max(lacking, GROWTH), self.capacity - len(self.basis)))
        fits, covariance, directions = self._joint(points)
        if joining:
            new = slice(self.size, self.size + joining)
            self.basis[new], directions[:, new] = points, torch.eye(joining).to(points)
        gains = _inverse(covariance + noise.diag_embed()) @ directions.mT
        residual = torch.stack([targets, torch.ones_like(targets)]) - fits
        self.weights += (residual[..., None, :] @ gains)[..., 0, :]
        self.covariance.baddbmm_(directions, gains, alpha=-1)
        self.target_sum += targets.sum(1, keepdim=True)
        self.size, self.count = self.size + joining, self.count + len(inputs)

    def fit(self, inputs: Tensor, targets: Tensor, noise: Tensor) -> None:
        """Start over from (n, d) inputs, (K, n) targets and (noise_models, n) noise. The first inputs are the basis."""
        inputs = inputs / self.lengthscale
        self.basis, self.inverse_gram = inputs[: self.capacity].clone(), inputs.new_zeros(0, 0)
        self.size, self.count, self.target_sum = len(self.basis), len(inputs), targets.sum(1, keepdim=True)
        both, k = torch.stack([targets, torch.ones_like(targets)])[..., None, :], self._kernel(inputs, self.basis)
        if self.count == self.size:
            self.covariance = -_inverse(k + noise.diag_embed()).contiguous()
            self.weights = -(both @ self.covariance)[..., 0, :]
            return
        identity = torch.eye(self.size).to(inputs)
        whiten = torch.linalg.solve_triangular(torch.linalg.cholesky(self._gram()), identity, upper=False)
        features = k @ whiten.T
        posterior = _inverse(torch.stack([identity + features.T / row @ features for row in noise]))
        self.covariance = whiten.T @ (posterior - identity) @ whiten
        self.weights = ((both / noise[:, None]) @ features @ posterior @ whiten)[..., 0, :]

    @staticmethod
    def with_prior_mean[Array: (Tensor, np.ndarray)](fits: Array, target_sum: Array, count: int) -> Array:
        """(K, n) posterior means, from the (2, K, n) fits to the targets and to ones."""
        return fits[0] + target_sum / max(count, 1) * (1 - fits[1])

    def _mean(self, k: Tensor) -> Tensor:
        return self.with_prior_mean(self.weights @ k.T, self.target_sum, self.count)

    def _joint(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Also the (noise_models, basis, n) directions in which observing the points moves the weights."""
        k = self._kernel(points, self.basis)
        directions = self.covariance @ k.T
        if self.room:
            return self.weights @ k.T, k @ directions + self._kernel(points, points), directions
        if not len(self.inverse_gram):
            self.inverse_gram = _inverse(self._gram())
        projection = self.inverse_gram @ k.T
        directions += projection
        unexplained = self.variance - (k.T * projection).sum(0)
        return self.weights @ k.T, k @ directions + unexplained.diag(), directions

    def _kernel(self, points: Tensor, others: Tensor) -> Tensor:
        """GPyTorch's MaternKernel(nu=1.5), whose call costs more than the rest of a round."""
        mode = "use_mm_for_euclid_dist" if len(points) > 4 else "donot_use_mm_for_euclid_dist"
        minus_r = torch.cdist(points, others, compute_mode=mode).mul_(-(3**0.5))
        return (1 - minus_r).mul_(minus_r.exp_()).mul_(self.variance)

    def _gram(self) -> Tensor:
        gram = self._kernel(self.basis, self.basis)
        gram.diagonal().add_(JITTER * self.variance)
        return gram

    def _grow(self, rows: int) -> None:
        self.basis = F.pad(self.basis, (0, 0, 0, rows))
        self.weights = F.pad(self.weights, (0, rows))
        self.covariance = F.pad(self.covariance, (0, rows, 0, rows))


def _inverse(covariance: Tensor) -> Tensor:
    """By Cholesky: MKL's batched LU fails once `torch.set_num_threads` has been called with more than one."""
    return torch.cholesky_inverse(torch.linalg.cholesky(covariance))


def typical_distance(unlabelled: Tensor) -> float:
    """The median distance between two different items."""
    distances = torch.pdist(unlabelled[:500].cpu().double())
    return float(distances[distances > 0].median()) if distances.any() else 1.0

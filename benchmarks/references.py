"""The baselines for mediation: each posterior as its library's documentation would have it."""

from typing import Any

import gpytorch
import torch
from torch import Tensor, nn

from triage.mediation.posteriors.base import Posterior
from triage.mediation.posteriors.gp import GPPosterior


class _ExactGP(gpytorch.models.ExactGP):
    def __init__(self, inputs: Tensor, labels: list[int], like: GPPosterior) -> None:
        targets, noise = like.observations(labels)
        super().__init__(inputs, targets, gpytorch.likelihoods.FixedNoiseGaussianLikelihood(noise))
        self.prior_mean = targets.mean(1, keepdim=True)
        matern = gpytorch.kernels.MaternKernel(1.5, batch_shape=targets.shape[:1])
        self.kernel = gpytorch.kernels.ScaleKernel(matern).to(inputs)
        matern.lengthscale, self.kernel.outputscale = like.first_lengthscale[0], like.gp.variance

    def forward(self, inputs: Tensor) -> Any:
        return gpytorch.distributions.MultivariateNormal(self.prior_mean.expand(-1, len(inputs)), self.kernel(inputs))


class RebuiltGP(Posterior):
    """GPyTorch's exact GP under the hyperparameters of `like`, built anew after each request."""

    def __init__(self, like: GPPosterior) -> None:
        self.like = like
        self.items: list[Tensor] = []
        self.labels: list[int] = []

    def learn(self, item: Tensor, label: int, generator: torch.Generator) -> None:
        self.items.append(item.double())
        self.labels.append(label)
        self.model = _ExactGP(torch.cat(self.items), self.labels, self.like).eval()

    @torch.no_grad()
    def sample(self, items: Tensor, samples: int, generator: torch.Generator) -> Tensor:
        with gpytorch.settings.fast_pred_var(), gpytorch.settings.debug(False):  # caches the solve between requests
            latent = self.model(items.double())
        noise = torch.randn(len(latent.mean), samples, generator=generator).to(latent.mean)
        return latent.mean.T[..., None] + latent.stddev.T[..., None] * noise


class PassPerSample(Posterior):
    """One full forward pass, with dropout on, for each sample."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network.train()

    @torch.no_grad()
    def sample(self, items: Any, samples: int, generator: torch.Generator) -> Tensor:
        return torch.stack([self.network(items) for _ in range(samples)], -1)

"""Fit a kernel's length scales to the labels requested so far, with GPyTorch."""

import gpytorch
import torch
from torch import Tensor

STEPS = 8
SPREAD = 1.0
"""Prior standard deviation of a length scale's logarithm. Requested labels are few, and unusually hard."""


def fit_lengthscales(
    inputs: Tensor, targets: Tensor, noise: Tensor, variance: float, start: Tensor, typical: Tensor
) -> Tensor:
    """The (d,) most probable length scales, for (n, d) inputs and (K, n) targets and noise.

    The search begins at `start`, under a prior that is centred on `typical`.
    """
    kernel = gpytorch.kernels.MaternKernel(
        nu=1.5,
        ard_num_dims=len(start),
        lengthscale_constraint=gpytorch.constraints.Positive(torch.exp, torch.log),
    ).to(inputs)
    kernel.lengthscale = start
    centred = targets - targets.mean(1, keepdim=True)
    optimizer = torch.optim.LBFGS(kernel.parameters(), max_iter=STEPS, line_search_fn="strong_wolfe")

    def negative_log_posterior() -> Tensor:
        optimizer.zero_grad()
        covariance = variance * kernel(inputs).to_dense() + noise.diag_embed()
        marginal = gpytorch.distributions.MultivariateNormal(torch.zeros_like(centred), covariance)
        penalty = ((kernel.lengthscale / typical).log() / SPREAD).square().sum() / 2
        loss = (penalty - marginal.log_prob(centred).sum()) / len(inputs)
        loss.backward()
        return loss

    optimizer.step(negative_log_posterior)
    return kernel.lengthscale.detach()[0]

import gpytorch
import pytest
import torch

from triage.mediation.posteriors.gp import LENGTH_PER_DISTANCE, VARIANCE, GPPosterior


def labelled(count, width=4):
    inputs = torch.randn(count, width, dtype=torch.float64, generator=torch.Generator().manual_seed(count))
    return inputs, torch.bucketize(inputs[:, 0].contiguous(), torch.tensor([-0.5, 0.5]))


def taught(inputs, labels, **settings):
    posterior = GPPosterior(inputs.shape[1], 3, distance=2.0, **settings)
    for item, label in zip(inputs.split(1), labels.tolist(), strict=True):
        posterior.learn(item, label, torch.Generator())
    return posterior


class Reference(gpytorch.models.ExactGP):
    def __init__(self, inputs, labels):
        likelihood = gpytorch.likelihoods.DirichletClassificationLikelihood(labels, 0.01, dtype=torch.float64)
        super().__init__(inputs, likelihood.transformed_targets, likelihood)
        self.kernel = gpytorch.kernels.MaternKernel(nu=1.5, batch_shape=torch.Size([3])).double()
        self.kernel.lengthscale = torch.tensor(2.0 * LENGTH_PER_DISTANCE, dtype=torch.float64)

    def forward(self, inputs):
        mean = self.train_targets.mean(1, keepdim=True).expand(3, inputs.shape[-2])
        return gpytorch.distributions.MultivariateNormal(mean, VARIANCE * self.kernel(inputs))


@pytest.mark.parametrize("count", [9, 70])
def test_the_incremental_posterior_is_gpytorchs_exact_one(count):
    inputs, labels = labelled(count)
    queries, _ = labelled(20)
    mean, variance = taught(inputs, labels).gp.predict(queries)
    with torch.no_grad():
        expected = Reference(inputs, labels).eval()(queries)
    torch.testing.assert_close(mean, expected.mean, atol=1e-7, rtol=0)
    torch.testing.assert_close(variance, expected.variance, atol=1e-7, rtol=0)


def test_fitting_at_once_equals_learning_one_by_one():
    inputs, labels = labelled(40)
    at_once = GPPosterior(4, 3, distance=2.0)
    at_once.fit(inputs, labels)
    torch.testing.assert_close(at_once.gp.predict(inputs + 0.1), taught(inputs, labels).gp.predict(inputs + 0.1))


def test_past_its_capacity_it_stops_growing_and_goes_on_learning():
    inputs, labels = labelled(600)
    queries, truth = labelled(500)
    early, late = (taught(inputs[:count], labels[:count], capacity=32).gp for count in (32, 600))
    assert late.covariance.shape == early.covariance.shape == (3, 32, 32)
    errors = [(gp.mean(queries).argmax(0) != truth).sum() for gp in (early, late)]
    assert errors[1] < 0.6 * errors[0]


@pytest.mark.parametrize("settings", [{}, {"capacity": 50}, {"refit": True}])
def test_looking_ahead_changes_no_sample(settings):
    inputs, labels = labelled(300 if "refit" not in settings else 100)

    def samples(split):
        posterior, generator = GPPosterior(4, 3, distance=2.0, **settings), torch.Generator()
        for at, item in enumerate(split(posterior)):
            yield posterior.sample(item, 4, generator)
            if at % 3:
                posterior.learn(item, int(labels[at]), generator)
            if at % 140 == 20:  # reads the GP in the middle of a window, and meets an item again
                yield posterior.sample(inputs[:5], 4, generator)
                yield posterior.sample(item, 4, generator)

    ahead, one_by_one = samples(lambda posterior: posterior.prepare(inputs)), samples(lambda _: inputs.split(1))
    torch.testing.assert_close(list(ahead), list(one_by_one), atol=1e-6, rtol=0)


def test_a_repeated_input_is_harmless():
    posterior = taught(torch.ones(50, 4), torch.ones(50).long(), capacity=8)
    assert posterior.sample(torch.ones(1, 4), 64, torch.Generator()).softmax(1).mean(-1)[0, 1] > 0.95


def test_refitting_finds_the_feature_that_matters():
    lengthscale = taught(*labelled(64), refit=True).gp.lengthscale
    assert 2 * lengthscale[0] < lengthscale[1:].min()

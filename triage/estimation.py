"""Small Bayesian regressions, in which a group of weights stays at zero until the data supports it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

MIN_SUPPORT = 2.0
"""The log marginal likelihood that a group of weights must gain to leave zero."""
SPREADS = 2.0 ** np.arange(-5, 1.1, 0.5)
"""Prior standard deviations to choose from."""

Weights = dict[str, np.ndarray]


class Term(NamedTuple):
    """Adds (features @ weights) · value to the (n, H) logits. Weights are (d, 1), or (d, H) if `per_class`."""

    features: Any
    """(n, d), dense or sparse."""
    value: Any = 1.0
    per_class: bool = False

    def logits(self, weights: np.ndarray) -> np.ndarray:
        return (self.features @ weights) * self.value

    def gradient(self, residual: np.ndarray) -> np.ndarray:
        scaled = residual * self.value
        return self.features.T @ (scaled if self.per_class else row_sums(scaled))

    def information(self, p: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The diagonal of Fisher's."""
        if self.per_class:
            variance = p * (1 - p) * self.value**2
        else:
            variance = row_sums(p * self.value**2) - row_sums(p * self.value) ** 2
        return (self.features * self.features).T @ (variance.clip(0) * weight[:, None])


def row_sums(values: np.ndarray) -> np.ndarray:
    """(n, 1). On short rows a product is several times faster than `sum`."""
    return values @ np.ones((values.shape[1], 1))


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - np.asfortranarray(logits).max(1, keepdims=True))
    return odds / row_sums(odds)


def total_logits(terms: Mapping[str, Term], weights: Weights, offset: Any = 0.0) -> np.ndarray:
    return sum((term.logits(weights[name]) for name, term in terms.items() if name in weights), offset)


class SoftmaxRegression:
    """The most probable weights under Gaussian priors around zero.

    Args:
        target: (n, H) distributions.
        weight: (n,)
        offset: (n, H) logits that need no weights.
        slip: The chance that a target is unrelated to its row, which keeps one wild row from deciding the fit.
    """

    def __init__(self, target: np.ndarray, weight: np.ndarray, offset: np.ndarray, slip: float = 0.0) -> None:
        self.target, self.weight, self.offset, self.slip = target, weight, offset, slip
        self.terms: dict[str, Term] = {}
        self.spreads: dict[str, float] = {}
        self.weights: Weights = {}

    def add(self, terms: Mapping[str, Term], spreads: Mapping[str, float]) -> None:
        """Fit again, with the `terms` that `spreads` gives a prior standard deviation for."""
        from scipy.optimize import minimize

        if not spreads:
            return
        self.terms |= {name: terms[name] for name in spreads}
        self.spreads |= spreads
        p = self._probabilities(self.weights)
        # Each weight is searched in units of its own uncertainty, or rare reviewers would converge slowly.
        units = {n: (t.information(p, self.weight) + self.spreads[n] ** -2) ** -0.5 for n, t in self.terms.items()}
        ends = np.cumsum([unit.size for unit in units.values()])

        def unpacked(flat: np.ndarray) -> Weights:
            parts = zip(units.items(), np.split(flat, ends[:-1]), strict=True)
            return {name: part.reshape(unit.shape) * unit for (name, unit), part in parts}

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradients = self.loss(unpacked(flat))
            return loss, np.concatenate([(gradients[name] * unit).ravel() for name, unit in units.items()])

        start = np.concatenate([(self.weights.get(name, 0) / unit).ravel() for name, unit in units.items()])
        options = {"maxiter": 80, "gtol": 0.02, "ftol": 1e-9}
        self.weights = unpacked(minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x)

    def add_supported(self, terms: Mapping[str, Term]) -> None:
        """Each term's spread is the one that best explains its gradient so far, by Laplace's approximation."""
        p, spreads = self._probabilities(self.weights), {}
        residual = self._residual(p)[1]
        for name, term in terms.items():
            slope, information = term.gradient(residual).ravel(), term.information(p, self.weight).ravel()
            support = [(slope**2 / (information + s**-2) - np.log1p(information * s**2)).sum() / 2 for s in SPREADS]
            if max(support) > MIN_SUPPORT:
                spreads[name] = float(SPREADS[np.argmax(support)])
        self.add(terms, spreads)

    def extend(self, target: np.ndarray, weight: np.ndarray, name: str, value: np.ndarray) -> None:
        """More rows, which no term so far speaks of. They get one of their own: a weight per class on `value`."""
        old, new = len(self.target), len(target)

        def lengthened(values: Any) -> Any:
            if issparse(values):
                return vstack([values, csr_array((new, values.shape[1]))], "csr")
            return np.pad(values, ((0, new), (0, 0))) if np.ndim(values) else values

        self.terms = {
            key: Term(lengthened(t.features), lengthened(t.value), t.per_class) for key, t in self.terms.items()
        }
        self.target, self.weight = np.r_[self.target, target], np.r_[self.weight, weight]
        self.offset = lengthened(self.offset)
        self.add({name: Term(np.ones((old + new, 1)), np.pad(value, ((old, 0), (0, 0))), per_class=True)}, {name: 3.0})

    def loss(self, weights: Weights) -> tuple[float, Weights]:
        """The negative log posterior, and its gradient."""
        loss, residual = self._residual(self._probabilities(weights))
        loss += sum((weights[name] ** 2).sum() / (2 * spread**2) for name, spread in self.spreads.items())
        return loss, {n: t.gradient(residual) + weights[n] / self.spreads[n] ** 2 for n, t in self.terms.items()}

    def _probabilities(self, weights: Weights) -> np.ndarray:
        return softmax(total_logits(self.terms, weights, self.offset))

    def _residual(self, p: np.ndarray) -> tuple[float, np.ndarray]:
        likelihood = p + (self.slip / p.shape[1] + 1e-300)
        weighted = self.target * self.weight[:, None]
        explained = weighted * p / likelihood
        return -float(np.vdot(weighted, np.log(likelihood))), p * row_sums(explained) - explained


def fit_log_mean(evidence: np.ndarray, outcome: np.ndarray, prior: np.ndarray, precision: float = 3.0) -> np.ndarray:
    """(d,) weights of a Poisson regression near `prior`, for (n, d) evidence and outcomes ≥ 0 or NaN."""
    from scipy.optimize import minimize

    x, y = evidence[~np.isnan(outcome)], outcome[~np.isnan(outcome)]

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        linear, change = x @ weights, weights - prior
        mean = np.exp(linear.clip(max=50))
        return (mean - y * linear).sum() + precision / 2 * change @ change, x.T @ (mean - y) + precision * change

    start = min(prior, np.zeros_like(prior), key=lambda weights: objective(weights)[0])
    return minimize(objective, start, jac=True, method="BFGS").x

"""Linear models on sparse features. One is the whole of the `ngrams` encoder, and one may join any network."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import torch
from safetensors.numpy import load_file, save
from scipy.sparse import csr_array, vstack
from torch import Tensor

from datamodules.files.storage import digest
from datamodules.files.table import Table
from datamodules.inputs.features import SparseFeatures
from datamodules.inputs.ngrams import Ngrams
from datamodules.items import Items, Schema

FILE_NAME = "linear.safetensors"
MAX_WEIGHTS = 4_000_000
"""With many classes, only so many of the commonest features are kept."""
MAX_HELD_OUT = 5_000
STEP, MAX_STEPS = 3.0, 7
"""The prior's variance moves by this factor while held-out items gain by it."""
SKETCH_WIDTH = 256


class Features(Protocol):
    first_variance: float

    def fit_transform(self, table: Table, schema: Schema, target: csr_array) -> csr_array: ...

    def __call__(self, table: Table, schema: Schema) -> csr_array: ...

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The JSON settings and the arrays that its class's `restore` takes."""


@dataclass
class LinearModel:
    """As a preprocessor it gives each item's logits or, before `learn`, its features folded into a few numbers."""

    features: Features
    arrays: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    chunk_rows = 16_384

    def fit(self, table: Table, schema: Schema) -> None:
        """Everything waits for the labels."""

    def learn(self, items: Items, train: np.ndarray, held_out: np.ndarray) -> None:
        """Logistic or ridge regression, under the penalty that the `held_out` rows choose."""
        held_out = held_out[:: -(-len(held_out) // MAX_HELD_OUT)]
        target = items.target
        features = self.features.fit_transform(items.inputs.take(train), items.schema, target[train])
        occurrences = np.bincount(features.indices, minlength=features.shape[1])
        common = np.argsort(-occurrences, kind="stable")[: MAX_WEIGHTS // target.shape[1]]
        kept = np.sort(common[occurrences[common] > 1])
        regression = _Regression(features[:, kept], target[train].toarray())
        others = self._features(items.inputs.take(held_out), items.schema)[:, kept]
        weights, bias = regression.best_fit(self.features.first_variance, others, target[held_out].toarray())
        self.arrays = {"kept": kept, "weights": weights, "bias": bias}

    def __call__(self, table: Table, schema: Schema, *, reuse: bool = False) -> Tensor:
        return torch.from_numpy(self.output(table, schema))

    def output(self, table: Table, schema: Schema) -> np.ndarray:
        features = self._features(table, schema)
        if self.arrays:
            return features[:, self.arrays["kept"]] @ self.arrays["weights"] + self.arrays["bias"]
        signed = features.data * (1 - 2 * (features.indices // SKETCH_WIDTH % 2)).astype(np.float32)
        return csr_array(
            (signed, features.indices % SKETCH_WIDTH, features.indptr), (len(table), SKETCH_WIDTH)
        ).toarray()

    def fingerprint(self, table: Table, schema: Schema) -> str:
        return digest(self.output(table, schema).tobytes())

    def save(self, folder: Path) -> dict[str, Any]:
        settings, arrays = self.features.state()
        (folder / FILE_NAME).write_bytes(save(arrays | self.arrays))
        return {"linear": type(self.features).__name__, "features": settings}

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        arrays = load_file(folder / FILE_NAME)
        own = {name: arrays.pop(name) for name in arrays.keys() & {"kept", "weights", "bias"}}
        kind: Any = {"Ngrams": Ngrams, "SparseFeatures": SparseFeatures}[settings["linear"]]
        return cls(kind.restore(settings["features"], arrays), own)

    def _features(self, table: Table, schema: Schema) -> csr_array:
        if len(table) <= self.chunk_rows:
            return self.features(table, schema)
        starts = range(0, len(table), self.chunk_rows)
        return vstack([self.features(table.take(slice(at, at + self.chunk_rows)), schema) for at in starts], "csr")


class _Regression:
    """To (n, K) distributions, or to (n, 1) values."""

    def __init__(self, features: csr_array, target: np.ndarray) -> None:
        self.features, self.target, self.is_quantity = features, target, target.shape[1] == 1
        self.unit = float(target.std() or 1) if self.is_quantity else 1.0
        self.start = target.mean(0) / self.unit if self.is_quantity else np.log(target.mean(0) + 1 / len(target))
        self.curvature = np.r_[np.bincount(features.indices, features.data**2, features.shape[1]), len(target)] / 10

    def best_fit(self, variance: float, others: csr_array, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weights and bias. The prior's `variance` moves, the way that `others` would scale them, while those gain."""
        best = self._fit(variance, np.zeros((len(self.curvature), len(self.start))))
        lowest = self._loss(others, target, best)[0]
        factor = STEP if self._loss(others, target, 1.01 * best)[0] < lowest else 1 / STEP
        for _ in range(MAX_STEPS):
            weights = self._fit(variance := variance * factor, best)
            if (loss := self._loss(others, target, weights)[0]) >= lowest:
                break
            best, lowest = weights, loss
        return (best[:-1] * self.unit).astype(np.float32), ((best[-1] + self.start) * self.unit).astype(np.float32)

    def _loss(self, features: csr_array, target: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """And its gradient in the output. The last row of `weights` moves the bias."""
        output = features @ weights[:-1].astype(np.float32) + (weights[-1] + self.start)
        if self.is_quantity:
            residual = output - target / self.unit
            return float((residual**2).sum() / 2), residual
        p = torch.from_numpy(output).softmax(1).numpy()
        return -float(np.vdot(target, np.log(p + 1e-30))), p - target

    def _fit(self, variance: float, start: np.ndarray) -> np.ndarray:
        from scipy.optimize import minimize

        precision = np.r_[np.full(len(start) - 1, 1 / variance), 0.01][:, None]
        units = (self.curvature[:, None] + precision) ** -0.5  # each weight is searched in those of its uncertainty

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = flat.reshape(start.shape) * units
            loss, residual = self._loss(self.features, self.target, weights)
            gradient, pull = (
                np.r_[self.features.T @ residual.astype(np.float32), [residual.sum(0)]],
                weights * precision,
            )
            return loss + np.vdot(weights, pull) / 2, ((gradient + pull) * units).ravel()

        options = {"maxiter": 100, "maxcor": 5, "ftol": 3e-4 if start.size > 10_000 else 1e-7}
        found = minimize(objective, (start / units).ravel(), jac=True, method="L-BFGS-B", options=options)
        return found.x.reshape(start.shape) * units

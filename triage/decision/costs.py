"""What mistakes and reviews cost."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from datamodules.errors import InputError


@dataclass(frozen=True, eq=False)
class Costs:
    """What each mistake and each review costs.

    Args:
        matrix: (K, K) truth by decision. Empty in regression, whose cost is the squared error.
        review: The price of one review.

    >>> costs = Costs(np.array([[0, 10], [1, 0]]))  # missing class 0 costs 10
    >>> costs.cheapest(np.array([[0.2, 0.8]]))
    array([0])
    """

    matrix: np.ndarray
    review: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "matrix", matrix := np.asarray(self.matrix, float))
        if matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
            raise InputError(f"Costs are a square matrix of truth by decision, not one of shape {matrix.shape}.")
        if not (np.isfinite(values := np.append(matrix, self.review)).all() and (values >= 0).all()):
            raise InputError("A cost must be a finite number that is not negative.")

    @classmethod
    def of_errors(cls, classes: int, review: float = 0.0) -> "Costs":
        """Every mistake costs 1."""
        return cls(1 - np.eye(classes), review)

    @property
    def classes(self) -> int:
        return len(self.matrix)

    @cached_property
    def of_answers(self) -> np.ndarray:
        """(K, K + 1). The last answer is "cannot tell", which costs as much as the worst mistake."""
        return np.hstack([self.matrix, self.matrix.max(1, keepdims=True)])

    def cheapest(self, probabilities: np.ndarray) -> np.ndarray:
        return (probabilities @ self.matrix).argmin(1)

    def incurred(self, truth: np.ndarray, decided: np.ndarray) -> np.ndarray:
        """(n,) of deciding on a label, or expected under (n, K) probabilities in place of the truth."""
        if not self.classes:
            return (truth[:, 0] - decided) ** 2
        return np.einsum("nk,nk->n", truth, self.of_answers.T[decided])

    def extremes(self, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(n,) the least and the most that an unknown decision may have cost."""
        if not self.classes:
            return np.zeros(len(truth)), np.full(len(truth), np.inf)
        each = truth @ self.of_answers
        return each.min(1), each.max(1)

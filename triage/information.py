"""What a label could teach, and how much that can lower the model's risk."""

import math
from functools import lru_cache

import numpy as np
from scipy.special import entr


def mutual_information(samples: np.ndarray, weights: np.ndarray) -> float:
    """H[mean of the samples] − mean of H[sample], for (K, S) probabilities and (S,) weights that sum to 1."""
    return float((entr(samples @ weights) - entr(samples) @ weights).sum())


@lru_cache(maxsize=4)  # every round asks again for the largest bound
def improvement_bound(information: float) -> float:
    """The paper's g for a loss of range 1: exp(W₀((v − 1)/e) + 1) − 1.

    That is the root g ≥ 0 of (1 + g) ln(1 + g) − g = v. The left side is convex and the first guess lies above the
    root, so Newton's steps fall straight to it.
    """
    if information <= 0:  # W₀'s branch point; rounding can put an estimate a little below it
        return 0.0
    g = math.sqrt(2 * information) + information
    if information > 1e-14:  # below that the guess is exact to rounding, and a step would only add noise
        for _ in range(5):
            g -= ((1 + g) * math.log1p(g) - g - information) / math.log1p(g)
    return g

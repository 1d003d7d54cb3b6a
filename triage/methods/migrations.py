"""Networks of format 1, which held their router among their weights."""

from typing import Any

from torch import Tensor

from triage.decision.costs import Costs
from triage.decision.format_1 import BlendRouter
from triage.decision.policy import Policy
from triage.decision.router import OwnScore, QuantityRouter, Router
from triage.decision.rule import Threshold
from triage.decision.system import System

ROUNDING = 1e-6
"""Format 1 could put its threshold exactly on a float32 score, which must stay below it."""


def network_weights(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    kept = {name: weight for name, weight in weights.items() if not name.endswith("method.router.blend")}
    return {name.replace("method.router.critic.", "method.critic."): weight for name, weight in kept.items()}


def system_of(weights: dict[str, Tensor], calibration: dict[str, Any] | None, classes: int) -> System | None:
    """It decides as it did. A mediator that started untrained has none."""
    if not calibration or not calibration["items"]:
        return None
    router: Router = OwnScore([])
    if (blend := weights.get("model.method.router.blend")) is not None:
        array, unit = blend.cpu().double().numpy(), max(float(weights["model.method.mean_human_error"]), 1e-12)
        router = BlendRouter(array) if classes else QuantityRouter(array, unit)
    threshold, counts = (
        Threshold.at(calibration["threshold"] + ROUNDING),
        (calibration["items"], calibration["deferred"]),
    )
    return System(router, Costs.of_errors(classes), Policy(calibration["budget"]), threshold, None, *counts)

"""What a mediator's decisions cost, and how good its model has become."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from datamodules.stream import NO_HUMAN
from triage.mediation.policies import Action, Prices


class Record(NamedTuple):
    """(rounds,) each."""

    action: np.ndarray
    prediction: np.ndarray
    human: np.ndarray
    expert: np.ndarray

    @classmethod
    def of_greedy(cls, probabilities: np.ndarray, human: np.ndarray, expert: np.ndarray, prices: Prices) -> "Record":
        """What the greedy rule does with fixed (rounds, K) probabilities: with a model of all the data, the oracle."""
        rounds = zip(probabilities.tolist(), human.tolist(), strict=True)
        actions = [prices.costs(p, None if said == NO_HUMAN else said).cheapest() for p, said in rounds]
        return cls(np.array(actions), probabilities.argmax(1), human, expert)

    def per_round(self, prices: Prices, oracle: "Record | None" = None) -> dict[str, np.ndarray]:
        """The measures of Jarrett et al. Two of them need an oracle."""
        accepted, intervened, requested = (self.action == action for action in Action)
        human_wrong, model_wrong = self.human != self.expert, self.prediction != self.expert
        mistakes = accepted & human_wrong | intervened & model_wrong
        measures = {
            "cost": mistakes + prices.k_int * intervened + prices.k_req * requested,
            "mistakes": mistakes,
            "requests": requested,
            "interventions": intervened,
            "erroneous_acceptance": accepted & human_wrong,
            "abstention_shortfall": ~requested & human_wrong & model_wrong,
        }
        if oracle is not None:
            measures["regret"] = measures["cost"] - oracle.per_round(prices)["cost"]
            measures["excessive_intervention"] = intervened & (oracle.action != Action.INTERVENE)
        return measures

    def totals(self, prices: Prices, oracle: "Record | None" = None) -> dict[str, float]:
        return {name: values.sum().item() for name, values in self.per_round(prices, oracle).items()}


def held_out_measures(probabilities: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Of the model alone. AUROC and AUPRC are means over the classes present, each against the rest."""
    from torchmetrics.functional.classification import binary_auroc, binary_average_precision

    present = np.unique(labels)
    problems = [
        (torch.from_numpy(probabilities[:, k]).clamp(0, 1), torch.from_numpy(labels == k).long()) for k in present
    ]

    def mean_over_classes(measure: Callable[..., torch.Tensor]) -> float:
        return (
            float(np.mean([measure(*problem, validate_args=False) for problem in problems]))
            if len(present) > 1
            else np.nan
        )

    return {
        "held_out_mistakes": float((probabilities.argmax(1) != labels).mean()),
        "held_out_cross_entropy": float(-np.log(probabilities[np.arange(len(labels)), labels].clip(1e-12)).mean()),
        "held_out_auroc": mean_over_classes(binary_auroc),
        "held_out_auprc": mean_over_classes(binary_average_precision),
    }

import numpy as np
import pytest

from triage.mediation.measures import Record, held_out_measures
from triage.mediation.policies import Prices


def test_counts_on_five_rounds_worked_by_hand():
    human, expert = np.array([0, 1, 1, 0, 1]), np.zeros(5, int)
    record = Record(np.array([0, 0, 1, 1, 2]), np.array([0, 1, 0, 1, 1]), human, expert)
    oracle = Record.of_greedy(np.tile([0.9, 0.1], (5, 1)), human, expert, Prices(0.1, 0.4))
    assert oracle.action.tolist() == [0, 1, 1, 0, 1]
    assert record.totals(Prices(0.1, 0.4), oracle) == pytest.approx(
        {
            "cost": 0 + 1 + 0.1 + 1.1 + 0.4,
            "regret": 2.6 - 0.3,
            "mistakes": 2,
            "requests": 1,
            "interventions": 2,
            "erroneous_acceptance": 1,
            "excessive_intervention": 1,
            "abstention_shortfall": 1,
        }
    )


def test_held_out_measures_worked_by_hand():
    p = np.array([0.1, 0.6, 0.4, 0.8])
    assert held_out_measures(np.c_[1 - p, p], np.array([0, 0, 1, 1])) == pytest.approx(
        {
            "held_out_mistakes": 0.5,
            "held_out_cross_entropy": -np.log(0.9 * 0.4 * 0.4 * 0.8) / 4,
            "held_out_auroc": 0.75,
            "held_out_auprc": (1 + 2 / 3) / 2,
        }
    )

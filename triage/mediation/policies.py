"""Policies: from what the posterior says about one item, and the human's decision, to an action."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from datamodules.errors import InputError, suggest
from triage.config import MediationConfig
from triage.information import improvement_bound


class Action(IntEnum):
    ACCEPT = 0
    INTERVENE = 1
    REQUEST = 2


class Costs(NamedTuple):
    """The expected cost of each action. A mistake costs 1."""

    accept: float
    intervene: float
    request: float

    def cheapest(self) -> Action:
        return Action(self.index(min(self)))


class Prices(NamedTuple):
    k_int: float
    k_req: float

    @classmethod
    def of(cls, config: MediationConfig, classes: int) -> "Prices":
        largest_tenth_below_chance = (10 * (classes - 1) - 1) // classes / 10
        return cls(0.0 if config.human == "none" else config.k_int, config.k_req or largest_tenth_below_chance)

    def costs(self, p: list[float], human: int | None, label: int | None = None) -> Costs:
        """Under the class probabilities `p`, where intervening gives `label`, by default the likeliest."""
        accept = math.inf if human is None else 1 - p[human]
        return Costs(accept, 1 - (max(p) if label is None else p[label]) + self.k_int, self.k_req)


@dataclass(slots=True)
class Situation:
    """All that a policy may know. It holds no label."""

    mean: list[float]
    sample: list[float]
    """One draw from the posterior."""
    information: float
    human: int | None
    coins: list[float]
    """Two uniform draws."""
    matched_rate: float
    prices: Prices
    config: MediationConfig
    costs: Costs = field(init=False)

    def __post_init__(self) -> None:
        self.costs = self.prices.costs(self.mean, self.human)

    @property
    def prediction(self) -> int:
        return self.mean.index(max(self.mean))

    @property
    def exploration_bonus(self) -> float:
        """κ g(I), which is 1 at κ₀ when a label would teach the most that one can."""
        return self.config.kappa * improvement_bound(self.information) / improvement_bound(math.log(len(self.mean)))

    def request_with(self, probability: float, otherwise: Action) -> Action:
        return Action.REQUEST if self.coins[0] < probability else otherwise


@dataclass(frozen=True)
class Policy:
    choose: Callable[[Situation], Action]
    intervenes_with_sample: bool = False
    weighs_human: bool = False
    """The situation then holds probabilities given the human's decision too."""


def _greedy(s: Situation) -> Action:
    return s.costs.cheapest()


def _follow_model(s: Situation) -> Action:
    return Action.ACCEPT if s.prediction == s.human else Action.INTERVENE


def _epsilon_greedy(s: Situation) -> Action:
    return Action(int(3 * s.coins[1])) if s.coins[0] < s.config.epsilon else _greedy(s)


def _thompson(s: Situation) -> Action:
    return s.prices.costs(s.sample, s.human).cheapest()


def _pessimistic(s: Situation) -> Action:
    return Costs(*map(max, s.costs, s.prices.costs(s.sample, s.human, s.prediction))).cheapest()


def _umpire(s: Situation) -> Action:
    discounted = s.costs._replace(request=s.prices.k_req * (1 - s.exploration_bonus))
    return s.request_with(s.config.request_floor, discounted.cheapest())


POLICIES = {
    "human": Policy(lambda s: Action.ACCEPT),
    "random": Policy(lambda s: s.request_with(s.config.epsilon, Action(int(2 * s.coins[1])))),
    "supervised": Policy(lambda s: s.request_with(s.config.epsilon, _follow_model(s))),
    "cost_sensitive": Policy(_greedy),
    "thompson": Policy(_thompson),
    "full_thompson": Policy(_thompson, intervenes_with_sample=True),
    "epsilon_greedy": Policy(_epsilon_greedy),
    "epsilon_request": Policy(lambda s: s.request_with(s.config.epsilon, _greedy(s))),
    "pessimistic": Policy(_pessimistic),
    "bayesian_active": Policy(lambda s: s.request_with(s.information / math.log(len(s.mean)), _greedy(s))),
    "matched_decay": Policy(lambda s: s.request_with(s.matched_rate, _greedy(s))),
    "umpire": Policy(_umpire),
    "umpire_plus": Policy(_umpire, weighs_human=True),
    "no_request": Policy(_follow_model),
    "dynamic_request": Policy(lambda s: s.request_with(s.exploration_bonus, _greedy(s))),
}


def find_policy(name: str) -> Policy:
    if name not in POLICIES:
        raise InputError(f"Unknown policy {name!r}. {suggest(name, POLICIES)}")
    return POLICIES[name]

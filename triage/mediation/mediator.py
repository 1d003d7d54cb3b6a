"""Joins a posterior and a policy. It never holds a label that it did not ask for."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.errors import InputError, NumericalError
from triage.config import MediationConfig
from triage.decision.rule import allowance
from triage.information import mutual_information
from triage.mediation.humans import HumanEvidence
from triage.mediation.policies import Action, Costs, Prices, Situation, find_policy
from triage.mediation.posteriors.base import Posterior
from triage.reviewers.online import Observation
from triage.stateful import Stateful


class Request(NamedTuple):
    """What the mediator needs back with the expert's answer, however late that comes."""

    item: Any
    observation: Observation | None


class Decision(NamedTuple):
    action: Action
    label: int
    """The final label. While a request is unanswered, the better of the human's and the model's."""
    prediction: int
    costs: Costs
    request: Request | None


class Mediator(Stateful):
    """
    Args:
        humans: Needed by `umpire_plus`. `build_mediator` makes all the parts.
        matched_rates: For `matched_decay`, the probability of a request in each round.
    """

    state = ("posterior", "humans", "rounds", "requests", "random_state")

    def __init__(
        self,
        posterior: Posterior,
        classes: int,
        config: MediationConfig,
        seed: int = 0,
        humans: HumanEvidence | None = None,
        matched_rates: Sequence[float] = (),
    ) -> None:
        self.posterior, self.classes, self.config, self.humans = posterior, classes, config, humans
        self.policy, self.prices = find_policy(config.policy), Prices.of(config, classes)
        if config.policy == "matched_decay" and not len(matched_rates):
            raise InputError(
                "matched_decay copies umpire's request rate after the fact; only `triage mediate` runs it."
            )
        self.matched_rates = matched_rates if len(matched_rates) else [0.0]
        self.samples = config.samples or (256 if config.posterior == "gp" else 32)
        self._equal_weights = np.full(self.samples, 1 / self.samples)
        self.generator = torch.Generator().manual_seed(seed)
        self.rounds = self.requests = 0

    @property
    def random_state(self) -> Tensor:
        return self.generator.get_state()

    @random_state.setter
    def random_state(self, state: Tensor) -> None:
        self.generator.set_state(state.cpu())

    def prepare(self, inputs: Any) -> Sequence[Any]:
        """Split a batch into the items that come next. Knowing them ahead saves time, and changes no decision."""
        items = self.posterior.prepare(inputs)
        if self.humans:
            self.humans.lookahead.expect(items)
        return items

    def teach(self, item: Any, label: int) -> None:
        """Learn from a labelled example outside the stream, such as the first one of each class."""
        self.learn(Request(item, None), label)
        if self.humans:
            self.humans.imitate(self.posterior.features(item), label)

    def decide(self, item: Any, human: int | None, reviewer: str | None = None) -> Decision:
        """Accept the `human`'s label, intervene or request. Without one, the choice is to predict or request."""
        if human is not None and not 0 <= human < self.classes:
            raise InputError(f"The human's label {human} is not one of the {self.classes} classes.")
        samples, mean, information, observation = self._believe(item, human, reviewer)
        coins = torch.rand(2, generator=self.generator).tolist()
        rate = self.matched_rates[min(self.rounds, len(self.matched_rates) - 1)]
        sample = samples[:, 0].tolist()
        situation = Situation(mean.tolist(), sample, information, human, coins, rate, self.prices, self.config)
        action, costs = self.policy.choose(situation), situation.costs

        self.rounds += 1
        unaided = Action.ACCEPT if costs.accept <= costs.intervene else Action.INTERVENE
        is_capped = self.requests >= allowance(self.config.request_cap, self.rounds)
        if (action == Action.REQUEST and is_capped) or (action == Action.ACCEPT and human is None):
            action = unaided
        self.requests += action == Action.REQUEST
        prediction = sample.index(max(sample)) if self.policy.intervenes_with_sample else situation.prediction
        keeps_human = (unaided if action == Action.REQUEST else action) == Action.ACCEPT
        label = human if keeps_human and human is not None else prediction
        return Decision(
            action, label, prediction, costs, Request(item, observation) if action == Action.REQUEST else None
        )

    def learn(self, request: Request, label: int) -> None:
        """Hand in the expert's answer."""
        if not 0 <= label < self.classes:
            raise InputError(f"The expert's label {label} is not one of the {self.classes} classes.")
        self.posterior.learn(request.item, label, self.generator)
        if self.humans and request.observation:
            self.humans.reliability.learn(request.observation, label)

    def mediate(self, item: Any, human: int | None, reviewer: str | None, ask_expert: Callable[[], int]) -> Decision:
        """One round with an expert who answers at once."""
        decision = self.decide(item, human, reviewer)
        if decision.request is None:
            return decision
        label = ask_expert()
        self.learn(decision.request, label)
        return decision._replace(label=label, request=None)

    def predict(self, inputs: Any, samples: int = 32) -> np.ndarray:
        """(n, K) probabilities of the model alone. Later decisions are the same whether or not this is called."""
        mean = _probabilities(self.posterior.sample(inputs, samples, torch.Generator().manual_seed(0))).mean(-1)
        if self.humans and self.config.human != "none":
            return self.humans.predict(self.posterior.features(inputs), torch.from_numpy(mean)).numpy()
        return mean

    def _believe(
        self, item: Any, human: int | None, reviewer: str | None
    ) -> tuple[np.ndarray, np.ndarray | Tensor, float, Observation | None]:
        """The posterior's samples, the class probabilities, and what an answer would teach."""
        if self.humans is None or human is None:
            samples = _probabilities(self.posterior.sample(item, self.samples, self.generator))[0]
            return samples, samples @ self._equal_weights, mutual_information(samples, self._equal_weights), None
        logits, point = self.posterior.sample_with_features(item, self.samples, self.generator)
        samples = _probabilities(logits)[0]
        return samples, *self.humans.weigh(point, torch.from_numpy(samples), human, reviewer)


def _probabilities(sampled: Tensor) -> np.ndarray:
    """(n, K, samples). On so few numbers, NumPy's calls cost a fraction of torch's."""
    logits = sampled.numpy(force=True).astype(float, copy=False)
    spread = np.abs(logits - logits[..., :1]).max()
    if not math.isfinite(spread):
        raise NumericalError("The posterior gave a NaN or infinite sample, so no decision was made.")
    if not spread:
        raise InputError(
            "The posterior's samples are all the same, so it cannot tell what it does not know. "
            "Set --model.dropout above 0."
        )
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)

"""What a team allows: how much review, by whom, and whether an answer may be overruled."""

from dataclasses import dataclass

import numpy as np

from triage.decision.rule import allowance


@dataclass(frozen=True, eq=False)
class Team:
    names: list[str]
    capacity: np.ndarray
    """(J,) shares of the items or, if any is above 1, numbers of them."""
    price: np.ndarray
    """(J,) of one review; NaN for the usual price."""

    def places(self, items: int) -> np.ndarray:
        if (self.capacity > 1).any():
            return self.capacity.astype(np.int64)
        return np.array([allowance(share, items) for share in self.capacity.tolist()], np.int64)


@dataclass(frozen=True)
class Policy:
    """What a team allows.

    Args:
        budget: Reviews per item.
        combine: Weigh answers against the model, which may overrule a person.
        choose: Send each item to the reviewer who saves most.
        most: Ask up to this many people about an item.
        team: Whom to choose from, with their capacities and prices.
        by_confidence: Defer where the model's own expected cost is highest, in place of the router.
    """

    budget: float = 0.2
    combine: bool = False
    choose: bool = False
    most: int = 1
    team: Team | None = None
    by_confidence: bool = False

    @property
    def weighs_answers(self) -> bool:
        return self.combine or self.most > 1

    @property
    def is_plain(self) -> bool:
        return not (self.weighs_answers or self.choose)

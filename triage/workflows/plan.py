"""What `train` and `compare` settle before any model is loaded: the items, the costs and the policy."""

from dataclasses import dataclass, replace

from datamodules import catalog
from datamodules.items import Items
from datamodules.splits import trainable_split
from triage.config import CompareConfig, TrainConfig
from triage.decision.costs import Costs
from triage.decision.held_out import check_policy, check_size
from triage.decision.policy import Policy
from triage.methods import find_method
from triage.serving.tables import read_costs, read_policy


@dataclass(frozen=True)
class Plan:
    items: Items
    costs: Costs
    policy: Policy

    @classmethod
    def of(cls, config: TrainConfig | CompareConfig) -> "Plan":
        items = catalog.read(config.data)
        return cls(
            items, read_costs(config.costs, items.classes), read_policy(config.review, getattr(config, "budget", 0))
        )

    def check(self, method: str, policy: Policy, seed: int, **options: float) -> None:
        kind = find_method(method)
        kind.check(bool(self.items.classes), options)
        if kind.routing == "reviewers":
            policy = replace(policy, choose=True)
        check_policy(policy, self.costs, self.items.reviews, kind.routing)
        splits = trainable_split(self.items, seed)
        has_network = self.items.schema.kind != "probabilities"
        check_size(len(splits.held_out) + len(splits.train) * (not has_network), policy)

    def policy_for(self, method: str, budget: float) -> Policy:
        """In a comparison, each method does as much of the policy as it can."""
        match find_method(method).routing:
            case "savings":
                return replace(self.policy, budget=budget)
            case "reviewers":
                return Policy(min(budget, 1), choose=True, team=self.policy.team)
        return Policy(min(budget, 1))

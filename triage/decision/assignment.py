"""Give items to reviewers so that the total saving is highest and no capacity is exceeded.

It is a min-cost flow, solved exactly by shortest augmenting paths. They run on a graph of the reviewers alone, where an
edge is the item that is cheapest to move. A solution for every fourth item gives shadow prices that leave few to move.
"""

import numpy as np

NOBODY = -1
_SOLVED_DIRECTLY = 200


def assign(savings: np.ndarray, places: np.ndarray) -> np.ndarray:
    """(n,) each item's reviewer or NOBODY, from (n, J) savings that are −inf where someone is not available.

    >>> assign(np.array([[5.0, 4.0], [3.0, 1.0], [-1.0, 0.5]]), np.array([1, 1]))
    array([ 1,  0, -1])
    """
    rng = np.random.default_rng(0)
    order = rng.permutation(np.flatnonzero((savings[:, places > 0] > 0).any(1)))
    values = np.zeros((len(order), len(places) + 1))  # the first column is nobody
    scale = 1e-9 * savings.max(initial=0)
    for reviewer, column in enumerate(savings.T):
        worth = column[order]
        # Prices can only part items that differ, so equal savings are told apart by a trace of noise.
        values[:, reviewer + 1] = np.where(
            (worth > 0) & (places[reviewer] > 0), worth + scale * rng.random(len(order)), -np.inf
        )
    chosen = np.full(len(savings), NOBODY)
    if len(order):
        chosen[order] = _solve(values, np.r_[0, places])[0] - 1
    return chosen


def _solve(values: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each item's node, and each node's shadow price."""
    prices = np.zeros(len(places))
    if len(values) > _SOLVED_DIRECTLY:
        prices = _solve(values[: len(values) // 4], -(-places // 4))[1].clip(0)
    owner = np.concatenate([(part - prices).argmax(1) for part in np.array_split(values, len(values) // 2**14 + 1)])
    load = np.bincount(owner, minlength=len(places))
    taken = np.where(prices > 0, places, np.minimum(load, places))
    excess = load - taken
    excess[0] -= excess.sum()
    exits = [_Exits(values, owner, node) for node in range(len(places))] if excess.any() else []
    while excess.any():
        moves = np.stack([node.cheapest for node in exits])
        # Besides moving an item, a reviewer may fill one more of their places, or one fewer.
        slack = np.full_like(moves, np.inf)
        slack[1:, 0], slack[0, 1:] = np.where(taken < places, 0, np.inf)[1:], np.where(taken > 0, 0, np.inf)[1:]
        distance, previous = _shortest_paths((np.minimum(moves, slack) - prices[:, None] + prices).clip(0), excess > 0)
        end = node = int(np.where(excess < 0, distance, np.inf).argmin())
        prices -= distance.clip(max=distance[end])
        prices -= prices[0]
        while (source := previous[node]) >= 0:
            if slack[source, node] <= moves[source, node]:
                taken[source or node] += 1 if source else -1
            else:
                owner[item := exits[source].cheapest_item(node)] = node
                exits[source].remove(item)
                exits[node].add(item)
            node = source
        excess[node] -= 1
        excess[end] += 1
    return owner, prices


def _shortest_paths(lengths: np.ndarray, is_start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distance, previous = np.where(is_start, 0, np.inf), np.full(len(lengths), -1)
    while True:
        via = distance[:, None] + lengths
        if not (is_shorter := (best := via.min(0)) < distance).any():
            return distance, previous
        distance, previous = np.minimum(best, distance), np.where(is_shorter, via.argmin(0), previous)


class _Exits:
    """The items of one node that are cheapest to move to each other node. The rest wait until these run out."""

    items: np.ndarray
    costs: np.ndarray
    cheapest: np.ndarray

    def __init__(self, values: np.ndarray, owner: np.ndarray, node: int) -> None:
        self.values, self.owner, self.node = values, owner, node
        self._gather()

    def cheapest_item(self, target: int) -> int:
        return self.items[self.costs[target].argmin()]

    def add(self, item: int) -> None:
        if item in self.items:
            return
        cost = self.values[item, self.node] - self.values[item]
        self.items, self.costs = np.append(self.items, item), np.c_[self.costs, cost]
        self.cheapest = np.minimum(self.cheapest, cost)

    def remove(self, item: int) -> None:
        at = np.flatnonzero(self.items == item)[0]
        stale = self.costs[:, at] <= self.cheapest
        self.items[at], self.costs[:, at] = -1, np.inf
        self.cheapest[stale] = self.costs[stale].min(1)
        if (self.cheapest > self.bound).any():
            self._gather()

    def _gather(self) -> None:
        members = np.flatnonzero(self.owner == self.node)
        costs = np.ascontiguousarray(self.values[members].T)
        np.subtract(costs[self.node].copy(), costs, out=costs)
        kept = 16 + int(len(members) ** 0.5)
        self.bound = np.array([np.partition(row, kept)[kept] if len(row) > kept else np.inf for row in costs])
        self.bound[self.node] = np.inf
        is_near = (costs <= self.bound[:, None]) & np.isfinite(costs)
        is_near[self.node] = False
        self.items, self.costs = members[is_near.any(0)], costs[:, is_near.any(0)]
        self.cheapest = self.costs.min(1, initial=np.inf)

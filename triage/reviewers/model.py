"""The one model of people: A(h | y, x, j), the chance that reviewer j answers h to an item x whose truth is y.

It is a softmax over h of

    skill · [h = y] + confusion[y, h] + β log p(h | x) + leaning[j, h] + the pull of earlier answers

where p is the model's belief, and the skill is linear in log p(y | x), p's entropy, the context and the reviewer.
Every term but the team's skill stays at zero until the reviews support it, so a rare reviewer stays near the team.
It conditions on being asked, so a log of only what an earlier router asked fits it without bias.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from datamodules.reviews import ABSTAINED, ANONYMOUS, Outcomes, Reviews
from triage.estimation import SoftmaxRegression, Term, Weights, row_sums, softmax, total_logits
from triage.reviewers.pile import Pile

LOG_FLOOR = -9.0
MAX_FITTED_CELLS = 3_000_000
"""Answers times classes. Past it a random sample is fitted."""
MAX_CLASSES_TO_WEIGH = 100
"""Weighing answers takes time that grows with the cube of the classes."""
FITTED_OPINIONS = 5
FITTED_SEQUENCES = 4000
CHUNK_CELLS = 2**17


class Evidence(NamedTuple):
    """What is known of n items before anyone is asked."""

    log_p: np.ndarray
    """(n, K)"""
    context: np.ndarray
    """(n, d) standardised."""

    @classmethod
    def of(cls, belief: np.ndarray, context: np.ndarray) -> "Evidence":
        return cls(np.log(belief.clip(np.exp(LOG_FLOOR))), context)

    def take(self, rows: np.ndarray | slice) -> "Evidence":
        return Evidence(self.log_p[rows], self.context[rows])


@dataclass
class ReviewerModel:
    answers: int
    """H: the classes, and one more if anyone said that they cannot tell."""
    centre: np.ndarray
    """Typical values of log p(y | x) and of the entropy."""
    names: list[str] = field(default_factory=list)
    pool: Weights = field(default_factory=dict)
    """For whoever happens to answer."""
    named: Weights = field(default_factory=dict)
    """For a known reviewer or a newcomer. Empty where reviewers do not differ."""
    sequence: Weights = field(default_factory=dict)
    """People err together, so an answer is drawn to the earlier ones, and says less than it would alone."""
    sharpness: np.ndarray = field(default_factory=lambda: np.ones(1))
    """A power on the posterior after 0, 1, 2… answers, for what that pull leaves unexplained."""

    @classmethod
    def fit(
        cls, evidence: Evidence, truth: np.ndarray, reviews: Reviews, unscored: Outcomes | None = None
    ) -> "ReviewerModel":
        """From n items' evidence, (n, K) truth and reviews. `unscored` items only tell how the reviewers differ."""
        rng, classes = np.random.default_rng(0), truth.shape[1]
        label = (truth + 1e-6 * _tie_breakers(evidence)).argmax(1)
        centre = _difficulty(evidence, label).mean(0)
        model = cls(classes + bool((reviews.answer == ABSTAINED).any()), centre, reviews.names)
        are_counted = reviews.are_counted
        if not are_counted:  # shares: each item counts as one person
            reviews = replace(reviews, weight=reviews.weight / reviews.totals(len(truth))[reviews.item])
        sample = reviews.where(rng.random(len(reviews)) * len(reviews) * classes < MAX_FITTED_CELLS)
        terms = model._terms(evidence.take(sample.item), label[sample.item])
        # Many answers to one item tell little more about the team than a few do.
        weight = sample.weight / np.maximum(reviews.totals(len(truth))[sample.item] / FITTED_OPINIONS, 1)
        regression = SoftmaxRegression(target := model._one_hot(sample.answer), weight, np.zeros_like(target))
        regression.add(terms, {"skill": 3.0})
        regression.add_supported({name: term for name, term in terms.items() if name != "skill"})
        model.pool = regression.weights
        if len(reviews.names) > 1:
            model._fit_differences(regression, sample.reviewer, unscored)
        if are_counted:
            model._fit_sequence(evidence, label, reviews, rng)
        return model

    @classmethod
    def of_accuracy(cls, classes: int, accuracy: float) -> "ReviewerModel":
        """People who are all so often right, and otherwise pick any wrong class."""
        return cls(classes, np.zeros(2), pool={"skill": np.log([[accuracy * (classes - 1) / (1 - accuracy)]])})

    def index_of(self, names: list[str]) -> np.ndarray:
        """(len(names) + 1,) to index with `Reviews.reviewer`. A newcomer is len(self.names), and ANONYMOUS stays."""
        known = {name: index for index, name in enumerate(self.names)}
        return np.array([*(known.get(name, len(known)) for name in names), ANONYMOUS])

    def likelihood(
        self,
        evidence: Evidence,
        truths: np.ndarray,
        item: np.ndarray,
        reviewer: np.ndarray,
        earlier: np.ndarray | None = None,
    ) -> np.ndarray:
        """(T, H, m) the chance of each answer under each of an item's (n, T) `truths`, for m pairs.

        Args:
            item: (m,) positions among the n items.
            reviewer: (m,) from `index_of`.
            earlier: (n, H) how often each answer has been given so far.
        """
        is_named = (reviewer != ANONYMOUS) & bool(self.named)
        if is_named.any() and not is_named.all():
            both = np.empty((truths.shape[1], self.answers, len(item)))
            for part in (is_named, ~is_named):
                both[..., part] = self.likelihood(evidence, truths, item[part], reviewer[part], earlier)
            return both
        rows = np.repeat(np.arange(len(truths)), truths.shape[1])
        terms = self._terms(evidence.take(rows), truths.ravel())
        logits = total_logits(terms, self.named if is_named.any() else self.pool)
        if earlier is not None and self.sequence and earlier.any():
            logits = total_logits(_sequence_terms(logits, terms, earlier[rows]), self.sequence, logits)
        odds = np.ascontiguousarray(softmax(logits).reshape(*truths.shape, -1).transpose(1, 2, 0)).take(item, 2)
        if is_named.any():
            is_right = truths.T.take(item, 1)[:, None] == np.arange(self.answers)[:, None]
            skill, leaning = (np.exp(self._personal(name)).take(reviewer, 1) for name in ("own skill", "leaning"))
            odds *= np.where(is_right, skill * leaning, leaning)
            odds /= odds.sum(1, keepdims=True)
        return odds

    def confusion(self, evidence: Evidence, weights: np.ndarray, reviewer: int = ANONYMOUS) -> np.ndarray:
        """(K, H) a reviewer's answers by truth, as a mean over items with (n, K) `weights` for each truth."""
        total = np.zeros((weights.shape[1], self.answers))
        for part in chunks(len(weights), total.size):
            pairs = np.arange(len(weights[part]))
            chances = self.likelihood(
                evidence.take(part), every_class(weights[part]), pairs, np.full(len(pairs), reviewer)
            )
            total += np.einsum("khn,nk->kh", chances, weights[part])
        return total / total.sum(1, keepdims=True).clip(1e-300)

    def accuracies(self, evidence: Evidence, truth: np.ndarray) -> np.ndarray:
        """(J + 1,) how often each reviewer, and last a newcomer, would be right on the same items."""
        label, everyone = truth.argmax(1), np.arange(len(self.names) + 1)
        item, reviewer = np.repeat(np.arange(len(label)), len(everyone)), np.tile(everyone, len(label))
        chances = self.likelihood(evidence, label[:, None], item, reviewer)[0, label[item], np.arange(len(item))]
        return chances.reshape(len(label), -1).mean(0)

    def weigh(self, evidence: Evidence, belief: np.ndarray, answers: Reviews) -> tuple[np.ndarray, np.ndarray]:
        """The (n, K) posterior given the answers, and (n, H) how often each was given."""
        log_posterior, earlier = np.log(belief.clip(1e-12)), np.zeros((len(belief), self.answers))
        turn = np.arange(len(answers)) - np.searchsorted(answers.item, answers.item)
        is_modelled = (answers.answer != ABSTAINED) | (self.answers > belief.shape[1])
        for number in range(turn.max() + 1):
            self._take_in(evidence, answers.where((turn == number) & is_modelled), log_posterior, earlier)
        power = self.sharpness[earlier.sum(1).astype(int).clip(max=len(self.sharpness) - 1)]
        return softmax(power[:, None] * log_posterior), earlier

    def _take_in(self, evidence: Evidence, answers: Reviews, log_posterior: np.ndarray, earlier: np.ndarray) -> None:
        """Update both in place, with at most one answer for each item."""
        reviewer = self.index_of(answers.names)[answers.reviewer]
        for part in chunks(len(answers), log_posterior.shape[1] * self.answers):
            rows, said = answers.item[part], answers.answer[part]
            pairs, truths = np.arange(len(rows)), every_class(log_posterior[rows])
            chances = self.likelihood(evidence.take(rows), truths, pairs, reviewer[part], earlier[rows])
            log_posterior[rows] += np.log(chances[:, said, pairs].T.clip(1e-12))
            earlier[rows, said] += 1

    def _personal(self, name: str) -> np.ndarray:
        """(1 or H, J + 1), with a newcomer last."""
        weights = self.named.get(name, np.zeros((len(self.names), 1)))
        return np.pad(weights, ((0, 1), (0, 0))).T

    def _one_hot(self, answers: np.ndarray) -> np.ndarray:
        hot = np.zeros((len(answers), self.answers))
        hot[np.arange(len(answers)), answers] = 1
        return hot

    def _terms(self, evidence: Evidence, truth: np.ndarray) -> dict[str, Term]:
        is_right, ones = self._one_hot(truth), np.ones((len(truth), 1))
        classes = evidence.log_p.shape[1]
        lure = np.pad(evidence.log_p, ((0, 0), (0, self.answers - classes)), constant_values=LOG_FLOOR / 2)
        # Among the wrong answers alone, and around their mean, so that it leaves the chance of the right one be.
        lure = (lure - row_sums(lure * (1 - is_right)) / (self.answers - 1)) * (1 - is_right)
        return {
            "skill": Term(ones, is_right),
            "difficulty": Term(_difficulty(evidence, truth) - self.centre, is_right),
            "context": Term(evidence.context, is_right),
            "class skill": Term(_indicators(truth, classes), is_right),
            "confusion": Term(_indicators(truth, classes), 1 - is_right, per_class=True),
            "lure": Term(ones, lure),
        }

    def _fit_differences(self, regression: SoftmaxRegression, reviewer: np.ndarray, unscored: Outcomes | None) -> None:
        is_right = regression.terms["skill"].value
        if unscored is not None:
            extra = unscored.reviews.where(unscored.reviews.answer != ABSTAINED)
            extra = extra.where(
                np.random.default_rng(0).random(len(extra)) * len(extra) * self.answers < MAX_FITTED_CELLS
            )
            truth = np.pad(unscored.truth, ((0, 0), (0, self.answers - unscored.truth.shape[1])))[extra.item]
            regression.extend(self._one_hot(extra.answer), extra.weight, "unscored skill", truth)
            reviewer, is_right = np.r_[reviewer, extra.reviewer], np.r_[is_right, truth]
        who = _indicators(reviewer, len(self.names))
        personal = {"own skill": Term(who, is_right), "leaning": Term(who, per_class=True)}
        regression.add_supported(personal)
        self.named = regression.weights if personal.keys() & regression.weights.keys() else {}

    def _fit_sequence(self, evidence: Evidence, label: np.ndarray, reviews: Reviews, rng: np.random.Generator) -> None:
        """On each item's answers in a random order."""
        several = rng.permutation(np.flatnonzero(reviews.totals(len(label)) > 1))[:FITTED_SEQUENCES]
        if not len(several) or self.answers > MAX_CLASSES_TO_WEIGH + 1:
            return
        evidence, label, rows = evidence.take(several), label[several], np.arange(len(several))
        pile, counts = Pile(reviews.of_items(several), len(rows)), np.zeros((len(rows), self.answers))
        turns, later = [pile.hand_over(pile.draw(rows, rng.random(len(rows)))) for _ in range(FITTED_OPINIONS)], []
        for drawn in turns:
            later.append((drawn.item, drawn.reviewer, drawn.answer, counts[drawn.item]))
            counts[drawn.item, drawn.answer] += 1
        item, reviewer, answer, earlier = map(np.concatenate, zip(*later[1:], strict=True))
        known, truth = evidence.take(item), label[item]
        terms = self._terms(known, truth)
        alone = np.log(self.likelihood(known, truth[:, None], np.arange(len(item)), reviewer)[0].T)
        regression = SoftmaxRegression(self._one_hot(answer), np.ones(len(item)), alone)
        pulls = _sequence_terms(total_logits(terms, self.named or self.pool), terms, earlier)
        regression.add(pulls, dict.fromkeys(pulls, 1.0))
        self.sequence = regression.weights

        log_posterior, powers = evidence.log_p.copy(), [1.0]
        counts[:] = 0
        for drawn in filter(len, turns):
            self._take_in(evidence, drawn, log_posterior, counts)
            logits = log_posterior[drawn.item]
            regression = SoftmaxRegression(
                np.eye(logits.shape[1])[label[drawn.item]], np.ones(len(drawn)), powers[-1] * logits
            )
            regression.add({"power": Term(np.ones((len(drawn), 1)), logits)}, {"power": 0.1})
            # These items fitted the model, so they can show that it is too sure, but not that it may be surer.
            powers.append(float(np.clip(powers[-1] + regression.weights["power"].item(), 0.3, 1)))
        self.sharpness = np.array(powers)


def every_class(p: np.ndarray) -> np.ndarray:
    return np.broadcast_to(np.arange(p.shape[1]), p.shape)


def chunks(count: int, cells_each: int) -> list[slice]:
    size = max(1, CHUNK_CELLS // cells_each)
    return [slice(start, start + size) for start in range(0, count, size)]


def _sequence_terms(logits: np.ndarray, terms: dict[str, Term], earlier: np.ndarray) -> dict[str, Term]:
    is_right, ones = terms["skill"].value, terms["skill"].features
    right, given = row_sums(earlier * is_right), row_sums(earlier)
    was_wrongly_given = (earlier > 0) * (1 - is_right)
    record = np.hstack([np.log1p(right), np.log1p(given - right), given > right])
    return {
        "record": Term(record, is_right),
        "same mistake": Term(ones, was_wrongly_given),
        "repeated mistake": Term(ones, np.log(earlier.clip(1)) * (1 - is_right)),
        "unlikely mistake": Term(ones, was_wrongly_given * np.log(softmax(logits).clip(1e-6))),
    }


def _difficulty(evidence: Evidence, truth: np.ndarray) -> np.ndarray:
    log_p = evidence.log_p
    return np.hstack([np.take_along_axis(log_p, truth[:, None], 1), -row_sums(np.exp(log_p) * log_p)])


def _tie_breakers(evidence: Evidence) -> np.ndarray:
    """Tied classes take turns at being the truth, in the order of the model's belief and not of their names."""
    return np.where(np.arange(len(evidence.log_p))[:, None] % 2, evidence.log_p, -evidence.log_p)


def _indicators(index: np.ndarray, width: int) -> csr_array:
    """(n, width) one-hot rows; all zero for a negative index."""
    return csr_array(((index >= 0).astype(float), index.clip(0), np.arange(len(index) + 1)), (len(index), width))

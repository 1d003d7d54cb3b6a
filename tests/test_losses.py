"""Each case has p = (1/4, 3/4), q = (1/8, 3/8, 1/2), the truth 1 and a human who is right with probability 3/4."""

from math import log

import numpy as np
import pytest
import torch
from torch import nn

from datamodules.batches import Batch
from triage import Costs
from triage.methods import METHODS, Activations, Output, losses
from triage.models.head import HeadShape

OUTPUT = Output(torch.tensor([[0.0, log(3)]]), torch.tensor([[log(4)]]))
BATCH = Batch(
    None, torch.tensor([[0.0, 1.0]]), torch.tensor([1]), torch.tensor([0.25]), torch.tensor([0]), torch.tensor([[1.0]])
)
CROSS_ENTROPY = -log(3 / 4)
HUMAN_HEAD = -0.75 * log(4 / 5) - 0.25 * log(1 / 5)


def method(name, **options):
    built = METHODS[name](nn.Identity(), HeadShape(2, 2, reviewers=1), **options)
    built.mean_human_error.fill_(0.1)
    return built


@pytest.mark.parametrize(
    ("name", "options", "loss"),
    [
        *((name, {}, CROSS_ENTROPY) for name in ("selective", "full_automation", "confidence", "compare_confidence")),
        ("softmax_surrogate", {"alpha": 0.5}, -0.625 * log(3 / 8) - 0.75 * log(1 / 2)),
        ("one_vs_all", {}, -log(1 / 2) - log(3 / 4) + HUMAN_HEAD),
        ("asymmetric_softmax", {}, CROSS_ENTROPY + HUMAN_HEAD),  # without its largest entry, the softmax's sum is 1
        ("mixture_of_experts", {}, CROSS_ENTROPY / log(2) / 5 + 4 / 5 * 0.25),
        ("team_one_vs_all", {}, -log(1 / 2) - log(3 / 4) - log(4 / 5)),
        ("deccaf", {}, CROSS_ENTROPY),
        ("realizable", {"alpha": 0.4}, -0.4 * (0.75 * log(7 / 8) + 0.25 * log(3 / 8)) + 0.6 * CROSS_ENTROPY),
    ],
)
def test_losses_worked_on_paper(name, options, loss):
    assert method(name, **options).loss(OUTPUT, BATCH).item() == pytest.approx(loss)


def test_compare_confidence_fits_its_head_to_the_human():
    assert method("compare_confidence").critic_loss(OUTPUT, BATCH).item() == pytest.approx(HUMAN_HEAD)


@pytest.mark.parametrize(
    ("name", "score"),
    [
        ("selective", 1 / 4),
        ("confidence", 0.9 - 3 / 4),
        ("compare_confidence", 4 / 5 - 3 / 4),
        ("softmax_surrogate", 1 / 2 - 3 / 8),
        ("one_vs_all", 4 / 5 - 3 / 4),
        ("realizable", 1 / 2 - 3 / 8),
        ("asymmetric_softmax", log(4 / 3)),
        ("mixture_of_experts", log(4)),
        ("team_one_vs_all", 4 / 5 - 3 / 4),
        ("deccaf", 4 / 5 - 3 / 4),
    ],
)
def test_scores_worked_on_paper(name, score):
    assert method(name).score(OUTPUT).item() == pytest.approx(score, abs=1e-6)


@pytest.mark.parametrize(("human_error", "human_loss"), [(0.25, -log(0.75)), (1, -log(0.01))])
def test_the_papers_gain_floors_the_vote_share(human_error, human_loss):
    gain = method("triage_paper").loss_difference(OUTPUT.logits, torch.tensor([0]), torch.tensor([float(human_error)]))
    assert gain.item() == pytest.approx(-log(1 / 4) - human_loss)


@pytest.mark.parametrize("human_error", [0.0, 0.3, 1.0, torch.nan])
@pytest.mark.parametrize("name", METHODS)
def test_everything_stays_finite_at_huge_logits(name, human_error):
    corners = torch.cartesian_prod(*[torch.tensor([-1e4, 1e4])] * 3).requires_grad_()
    built, logits = method(name), corners[:, :2]
    extra = built(Activations(logits, logits, logits, logits))
    output = Output(logits, corners[:, 2:].expand_as(extra) if extra.shape[1] else extra)
    batch = Batch(
        None,
        BATCH.target.expand(8, 2),
        BATCH.label.expand(8),
        torch.full((8,), human_error),
        None,
        torch.full((8, 1), human_error).round(),
    )
    critic_loss = built.critic_loss(output, batch)
    loss = built.loss(output, batch) + (0 if critic_loss is None else critic_loss)
    loss.sum().backward()
    assert all(values.isfinite().all() for values in (loss, corners.grad, built.score(output)))


def test_an_item_that_no_human_saw_teaches_the_classifier_alone():
    unseen = Batch(**vars(BATCH) | {"human_error": torch.tensor([torch.nan])})
    assert method("realizable").loss(OUTPUT, unseen).item() == pytest.approx(CROSS_ENTROPY)
    assert method("softmax_surrogate").loss(OUTPUT, unseen).item() == pytest.approx(CROSS_ENTROPY)
    assert losses.binary_cross_entropy(OUTPUT.extra[0], unseen.human_error).item() == 0


def test_scores_follow_the_costs():
    """Missing class 0 costs 6. Deciding 0 then costs 3/4, against 6/4, and a mistake costs 6/4 + 3/4 on average."""
    selective, confidence = method("selective"), method("confidence")
    for each in (selective, confidence):
        each.set_costs(Costs(np.array([[0, 6], [1, 0]]), review=0.05))
    assert selective.score(OUTPUT).item() == pytest.approx(3 / 4)
    assert confidence.score(OUTPUT).item() == pytest.approx(3 / 4 - 0.1 * 9 / 4 - 0.05)

"""Assemble a `Mediator` around a model."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from datamodules.errors import InputError
from triage.config import MediationConfig
from triage.mediation.humans import HumanEvidence
from triage.mediation.mediator import Mediator
from triage.mediation.policies import find_policy
from triage.mediation.posteriors.base import Posterior
from triage.mediation.posteriors.dropout import DropoutPosterior, NetworkDropoutPosterior
from triage.mediation.posteriors.gp import GPPosterior
from triage.mediation.warm_start import from_format_1
from triage.models.head import Head


def build_mediator(
    config: MediationConfig,
    head: Head,
    distance: float,
    seed: int = 0,
    *,
    encoder: nn.Module | None = None,
    warm_start: dict[str, Any] | None = None,
    matched_rates: Sequence[float] = (),
) -> Mediator:
    """
    Args:
        head: On the CPU. MC dropout trains it in place.
        distance: The `typical_distance` between the features of unlabelled inputs, which sets the length scales.
        encoder: From inputs to features. Only `dropout_network` uses it, and trains it in place.
        warm_start: If `head` is trained, what its data showed about the humans (`describe_humans`).
    """
    width, classes, is_warm = head.shape.width, head.shape.classes, warm_start is not None
    if config.trains_encoder and head.shape.context:
        raise InputError("dropout_network takes one kind of input. With features beside it, use the posterior dropout.")
    check_mediation(config, classes, head.shape.dropout, is_warm)
    posterior: Posterior
    if config.posterior == "gp":
        posterior = GPPosterior(width, classes, distance, config.gp_size, config.gp_refit)
    elif config.posterior == "dropout":
        posterior = DropoutPosterior(head, config.replay_size, is_warm)
    else:
        posterior = NetworkDropoutPosterior(encoder or nn.Identity(), head, config.replay_size, is_warm)
    humans = HumanEvidence(width, classes, distance) if find_policy(config.policy).weighs_human else None
    if humans and warm_start:
        humans.warm_start(warm_start if "skills" in warm_start else from_format_1(warm_start))
    return Mediator(posterior, classes, config, seed, humans, matched_rates)


def check_mediation(config: MediationConfig, classes: int, dropout: float, is_warm: bool) -> None:
    find_policy(config.policy)
    if not classes:
        raise InputError("Mediation chooses between classes; it does not apply to regression.")
    if config.posterior == "gp" and is_warm:
        raise InputError("A GP cannot start from a trained network. Pass --mediation.posterior dropout.")
    if config.posterior == "dropout" and not dropout:
        raise InputError("MC dropout needs a head with dropout, or its samples are all the same. Set --model.dropout.")

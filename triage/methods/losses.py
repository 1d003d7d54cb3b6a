"""Per-item losses, each of shape (n,) and computed in log space.

`logits` and `target` are (n, K). `defer_logit` and `human_right` are (n,); the latter may be a vote share, because
each loss is linear in it. It is NaN where no human saw the item, and then only the classifier learns.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

HUMAN_SHARE_FLOOR = 0.01


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return -(target * logits.log_softmax(-1)).sum(-1)


def squared_error(prediction: Tensor, target: Tensor) -> Tensor:
    return (prediction - target).square().sum(-1)


def binary_cross_entropy(logit: Tensor, outcome: Tensor) -> Tensor:
    """Zero where the outcome is NaN."""
    return F.binary_cross_entropy_with_logits(logit, outcome.nan_to_num(), reduction="none") * ~outcome.isnan()


def poisson_deviance(log_mean: Tensor, outcome: Tensor) -> Tensor:
    """Up to a constant. It is least where exp(log_mean) is the outcome's mean, and zero where the outcome is NaN."""
    return (log_mean.exp() - outcome.nan_to_num() * log_mean) * ~outcome.isnan()


def human_log_loss(human_right: Tensor) -> Tensor:
    return -human_right.clamp(min=HUMAN_SHARE_FLOOR).log()


def softmax_surrogate(logits: Tensor, defer_logit: Tensor, target: Tensor, human_right: Tensor, alpha: float) -> Tensor:
    """Mozannar and Sontag (2020): −(αc + 1 − c) log q_y − c log q_d."""
    log_q, log_q_defer = _joint_log_softmax(logits, defer_logit)
    c = human_right.nan_to_num()
    loss = -(alpha * c + 1 - c) * (target * log_q).sum(-1) - c * log_q_defer
    return torch.where(human_right.isnan(), cross_entropy(logits, target), loss)


def one_vs_all(logits: Tensor, defer_logit: Tensor, target: Tensor, human_right: Tensor) -> Tensor:
    """Verma and Nalisnick (2022): a binary problem for each class, and one for the human being right."""
    return binary_cross_entropy(logits, target).sum(-1) + binary_cross_entropy(defer_logit, human_right)


def realizable(logits: Tensor, defer_logit: Tensor, target: Tensor, human_right: Tensor, alpha: float) -> Tensor:
    """Mozannar et al. (2023): −α[c log(q_y + q_d) + (1 − c) log q_y] − (1 − α) log p_y."""
    log_q, log_q_defer = _joint_log_softmax(logits, defer_logit)
    c = human_right.nan_to_num()[:, None]
    system = -(target * (c * torch.logaddexp(log_q, log_q_defer[:, None]) + (1 - c) * log_q)).sum(-1)
    alone = cross_entropy(logits, target)
    return torch.where(human_right.isnan(), alone, alpha * system + (1 - alpha) * alone)


def asymmetric_softmax(logits: Tensor, defer_logit: Tensor, target: Tensor, human_right: Tensor) -> Tensor:
    """Cao et al. (2023): cross-entropy, and a binary one for the human against all classes but the likeliest."""
    others = logits.scatter(1, logits.argmax(-1, keepdim=True), -torch.inf).logsumexp(-1)
    return cross_entropy(logits, target) + binary_cross_entropy(defer_logit - others, human_right)


def mixture_of_experts(logits: Tensor, defer_logit: Tensor, target: Tensor, human_right: Tensor) -> Tensor:
    """Madras, Pitassi and Zemel (2018): (1 − σ(d)) times the cross-entropy in bits, and σ(d)(1 − c)."""
    deferring = defer_logit.sigmoid() * ~human_right.isnan()
    return (1 - deferring) * cross_entropy(logits, target) / math.log(2) + deferring * (1 - human_right.nan_to_num())


def _joint_log_softmax(logits: Tensor, defer_logit: Tensor) -> tuple[Tensor, Tensor]:
    log_q = torch.cat([logits, defer_logit[:, None]], -1).log_softmax(-1)
    return log_q[:, :-1], log_q[:, -1]

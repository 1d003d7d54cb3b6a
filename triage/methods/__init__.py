"""A method is a loss and a score. Subclassing `Method` with a `name` is all that it takes to add one."""

from triage.methods import baselines, paper, routed, teams
from triage.methods.base import METHODS, Activations, Method, Output, find_method

__all__ = ["METHODS", "Activations", "Method", "Output", "baselines", "find_method", "paper", "routed", "teams"]

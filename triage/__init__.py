"""Models that share work with people: learning under triage, and online mediation.

Names load on first use, from `__init__.pyi`, so that `Predictor` imports no Lightning and the command starts at once.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""State as plain containers of tensors and numbers, which load without pickle's powers."""

from copy import deepcopy
from typing import Any, ClassVar

from lightning_utilities import apply_to_collection
from torch import Tensor


class Stateful:
    """Saves and restores the attributes named in `state`. One with a `state_dict` of its own is asked for it."""

    state: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in self.state}
        return {name: part.state_dict() if hasattr(part, "state_dict") else part for name, part in parts.items()}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for name in self.state:
            if hasattr(part := getattr(self, name), "load_state_dict"):
                part.load_state_dict(saved[name])
            else:
                setattr(self, name, apply_to_collection(deepcopy(saved[name]), Tensor, Tensor.cpu))

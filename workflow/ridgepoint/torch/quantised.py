"""What the modules that hold FP8 weights share."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn


class QuantisedModule(nn.Module):
    """`quantised` names its buffers of e4m3, and `scales` those of their FP32 scales."""

    quantised: ClassVar[tuple[str, ...]]
    scales: ClassVar[tuple[str, ...]]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`.to(dtype)` and its like convert every floating-point buffer, so these pose as integers
        meanwhile."""
        types = dict.fromkeys(self.quantised, torch.uint8) | dict.fromkeys(self.scales, torch.int32)
        before = {name: getattr(self, name).dtype for name in types}
        try:
            for name, whole in types.items():
                setattr(self, name, getattr(self, name).view(whole))
            super()._apply(fn, recurse)
        finally:
            for name, dtype in before.items():
                setattr(self, name, getattr(self, name).view(dtype))
        return self

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Copying wider weights into e4m3 would round them without a scale."""
        errors = rest[-1]
        for name in (prefix + name for name in self.quantised):
            if name in state and (dtype := state[name].dtype) != torch.float8_e4m3fn:
                errors.append(f"{name} is {dtype}. Load such weights first, and then convert.")
                return
        super()._load_from_state_dict(state, prefix, *rest)

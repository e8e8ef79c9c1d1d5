"""What our layers share."""

import sys
from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from ridgepoint.runtime.checking import one_of
from ridgepoint_kernels.common.scales import CALIBRATIONS


class Layer(nn.Module):
    """A module that stands where a model's own code made another."""

    stands_for: type = nn.Linear

    def __init__(self) -> None:
        super().__init__()
        _take_over_saving()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _take_over_saving()


def _take_over_saving() -> None:
    if "transformers.modeling_utils" in sys.modules:
        from ridgepoint.torch.checkpoints.saving import wrap_save_pretrained

        wrap_save_pretrained()


class QuantisedModule(Layer):
    """`quantised` names its buffers of e4m3, and `scales` those of their FP32 scales."""

    quantised: ClassVar[tuple[str, ...]]
    scales: ClassVar[tuple[str, ...]]

    def _add_input_scale(self, name: str, calibration: str, device: Any) -> None:
        is_calibrated = one_of("calibration", calibration, CALIBRATIONS) != "none"
        scale = torch.ones(1, dtype=torch.float32, device=device) if is_calibrated else None
        self.register_buffer(name, scale)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`.to(dtype)` and its like convert every floating-point buffer, so these pose as integers
        meanwhile."""
        types = dict.fromkeys(self.quantised, torch.uint8) | dict.fromkeys(self.scales, torch.int32)
        types = {name: whole for name, whole in types.items() if self._buffers[name] is not None}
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

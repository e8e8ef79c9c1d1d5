"""Modes of PyTorch under which a problem's code gives the same values on any machine."""

from contextlib import AbstractContextManager
from typing import Any


def with_fixed_draws(drawn: dict[tuple[Any, ...], Any]) -> AbstractContextManager[Any]:
    """Gives the n-th random tensor of a forward pass the same values every time, so that a
    reference and a candidate that draw random numbers can be compared. That holds on any device and
    in any type. `drawn` keeps the values."""
    import torch

    laws = {torch.rand: "uniform_", torch.randn: "normal_"}
    like_fills = {torch.rand_like: "uniform_", torch.randn_like: "normal_"}

    class FixedDraws(torch.overrides.TorchFunctionMode):
        count = 0

        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if func not in laws and func not in like_fills:
                return func(*args, **kwargs or {})
            kwargs = {key: value for key, value in (kwargs or {}).items() if key != "generator"}
            result = (torch.empty if func in laws else torch.empty_like)(*args, **kwargs)
            self.count += 1
            key = (self.count, func, result.shape, result.device)
            if result.is_meta:
                drawn[key] = result
            if key not in drawn:
                values = torch.empty(result.shape, dtype=torch.float64, device="cpu")
                generator = torch.Generator().manual_seed(self.count)
                getattr(values, (laws | like_fills)[func])(generator=generator)
                # They keep 8 bits, which bf16 holds too.
                drawn[key] = values.mul(32).floor().add(0.5).div(32).to(result.device)
            return result.copy_(drawn[key])

    return FixedDraws()


def without_cuda() -> AbstractContextManager[Any]:
    """Ignores requests to put a tensor on a card. Planning must not open one, and may have none."""
    import torch

    def is_cuda(value: Any) -> bool:
        return isinstance(value, str | torch.device) and str(value).startswith("cuda")

    class WithoutCuda(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if func is torch.Tensor.cuda:
                return args[0]
            if func is torch.Tensor.to:
                args = [args[0].device if is_cuda(each) else each for each in args]
            return func(*args, **{k: v for k, v in (kwargs or {}).items() if not is_cuda(v)})

    return WithoutCuda()

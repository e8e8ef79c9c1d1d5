"""The candidates. Each runs the forward and the backward pass, through autograd as in a model."""

from collections.abc import Callable
from typing import Any

import torch

from ridgepoint_kernels.common.pytorch import compiled

Results = tuple[Any, Any, Any]


def _both_passes(loss_of: Callable[..., Any], x: Any, w: Any, targets: Any) -> Results:
    x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
    loss = loss_of(x, w, targets)
    return (loss.detach().reshape(1), *torch.autograd.grad(loss, (x, w)))


def _in_pytorch(x: Any, w: Any, targets: Any) -> Any:
    return torch.nn.functional.cross_entropy((x @ w.T).float(), targets)


def whole(x: Any, w: Any, targets: Any) -> Results:
    """Our loss on all the logits."""
    from ridgepoint.torch.loss import row_losses

    return _both_passes(lambda x, w, targets: row_losses(x @ w.T, targets).mean(), x, w, targets)


def chunked(x: Any, w: Any, targets: Any, chunk_tokens: int) -> Results:
    from ridgepoint.torch import linear_cross_entropy

    def loss_of(*tensors: Any) -> Any:
        return linear_cross_entropy(*tensors, chunk_tokens=chunk_tokens or None)

    return _both_passes(loss_of, x, w, targets)


def pytorch(x: Any, w: Any, targets: Any) -> Results:
    return _both_passes(_in_pytorch, x, w, targets)


def torch_compile(x: Any, w: Any, targets: Any) -> Results:
    return _both_passes(compiled(_in_pytorch), x, w, targets)

"""The libraries to beat."""

from typing import Any

from ridgepoint.errors import require
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Program
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.variant import Package, Variant

from ..common.pytorch import TORCH, compiled, torch_program
from .problem import OPERANDS


def liger(case: Case, params: Params, card: Card) -> Program:
    """Calls Liger's inner kernel, because its wrapper synchronises with the host and cannot be
    captured.

    That kernel takes no dloss, and needs a second pass for any but 1. So times are taken with a
    dloss of 1.
    """
    v = case.shape["V"]

    def call(logits: Any, targets: Any, _dlosses: Any, losses: Any) -> None:
        from liger_kernel.ops.cross_entropy import liger_cross_entropy_kernel

        liger_cross_entropy_kernel[(len(logits),)](
            X_ptr=logits,
            X_stride=v,
            Y_ptr=targets,
            Y_stride=1,
            n_cols=v,
            loss_ptr=losses,
            loss_stride=1,
            reduction="none",
            HAS_GRADIENTS=True,
            n_non_ignore=len(logits),
            sum_non_ignore_weight=len(logits),
            **dict.fromkeys(("weight_ptr", "z_loss_ptr", "softcap")),
            **dict.fromkeys(("token_accuracy_ptr", "predicted_tokens_ptr")),
            **dict.fromkeys(("token_accuracy_stride", "predicted_tokens_stride"), 0),
            **dict.fromkeys(("weight_sum", "lse_square_scale", "label_smoothing"), 0.0),
            **dict.fromkeys(
                ("RETURN_Z_LOSS", "RETURN_TOKEN_ACCURACY", "RETURN_PREDICTED_TOKENS"), False
            ),
            **dict.fromkeys(("HAS_WEIGHT", "HAS_SOFTCAPPING"), False),
            ignore_index=case.options["ignore_index"],
            BLOCK_SIZE=min(1024 * params["warps"], 1 << (v - 1).bit_length()),
            num_warps=params["warps"],
        )

    return torch_program(call, *OPERANDS)


def in_pytorch(ignore_index: int, logits: Any, targets: Any, dlosses: Any, losses: Any) -> None:
    """Written so that it compiles to one kernel: no gather, no scatter and no second matrix."""
    import torch

    x, counts = logits.float(), targets != ignore_index
    hot = torch.arange(x.shape[1], device=x.device) == targets[:, None]
    top = x.amax(1, keepdim=True)
    terms = (x - top).exp()
    total = terms.sum(1, keepdim=True)
    chosen = torch.where(hot, x, 0).sum(1)
    losses.copy_(torch.where(counts, top[:, 0] - chosen + total[:, 0].log(), 0))
    logits.copy_((terms / total - hot.float()) * torch.where(counts, dlosses, 0)[:, None])


def torch_compile(case: Case, params: Params, card: Card) -> Program:
    def call(*tensors: Any) -> None:
        compiled(in_pytorch)(case.options["ignore_index"], *tensors)

    return torch_program(call, *OPERANDS)


def takes(options: Params, params: Params) -> None:
    is_plain = options["gradient"] == "in_place" and not options["label_smoothing"]
    require(is_plain and not options["softcap"], "is set up in place, without smoothing or a cap")


PEERS = (
    Variant(
        "liger",
        None,
        liger,
        {"warps": Parameter(32, (4, 8, 16, 32))},  # 32 is its own choice on an H100.
        ({"warps": [8, 16, 32]},),
        kind="peer",
        takes=takes,
        package=Package("liger-kernel", "pip install liger-kernel==0.8.7 torch==2.11.0"),
    ),
    Variant("torch_compile", None, torch_compile, kind="peer", takes=takes, package=TORCH),
)

"""One query for each sequence and head, over a cache that holds lengths[b] of its S keys."""

from torch import Tensor, arange
from torch.nn.functional import scaled_dot_product_attention

from ridgepoint.api import Array, Kernel, Operation


def attend(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor, S: int) -> Tensor:
    is_filled = (arange(S) < lengths[:, None])[:, None, None]
    return scaled_dot_product_attention(q[:, :, None], k, v, is_filled)[:, :, 0]


KERNEL = Kernel(
    source="kernel.cu",
    kernel="decode<D, warps>",
    parameters={"warps": [4, 16]},
    requires="D % 32 == 0",
    grid="H, B",
    block="32 * warps",
    arguments="q, k, v, lengths, o, S",
)
OPERATION = Operation(
    dimensions=["B", "H", "S", "D"],
    operands={
        "q": Array(shape="B, H, D", dtype="bf16"),
        "k": Array(shape="B, H, S, D", dtype="bf16"),
        "v": Array(shape="B, H, S, D", dtype="bf16"),
        "lengths": Array(shape="B", dtype="i32"),
        "o": Array(shape="B, H, D", dtype="bf16", role="output"),
    },
    inputs=lambda rng, B, S: {"lengths": rng.integers(1, S + 1, B)},
    torch_reference=attend,
    flops=lambda lengths, H, D: 4 * H * D * lengths.sum(),
    bytes_read=lambda lengths, H, D: dict.fromkeys("kv", 2 * H * D * lengths.sum()),
    kernels={"online_softmax": KERNEL},
)

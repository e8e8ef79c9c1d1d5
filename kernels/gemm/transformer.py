"""The GEMMs of one transformer layer in training."""

from collections.abc import Iterator

from ridgepoint.spec.case import Params
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.presets import NamedCase, Preset


def _passes(name: str, layout: str, calls: int, *sizes: int) -> Iterator[NamedCase]:
    """A GEMM's forward pass and its two gradients. In attention, the second factor counts as the
    weights."""
    m, n, k, batch = sizes
    passes = {
        "forward": (layout, m, n, k),
        "weight gradient": ("tn", n, k, m) if layout == "nt" else ("tn", k, n, m),
        "input gradient": ("nn" if layout == "nt" else "nt", m, k, n),
    }
    for direction, (pass_layout, *pass_sizes) in passes.items():
        yield NamedCase(f"{name} {direction}", (*pass_sizes, batch), {"layout": pass_layout}, calls)


def layer_cases(given: Params) -> Iterator[NamedCase]:
    sequence, head_size = given["sequence"], given["head_size"]
    tokens, hidden = given["batch"] * sequence, given["heads"] * head_size
    if given["fused_qkv"]:  # Then the projection after attention is a separate GEMM.
        yield from _passes("qkv", "nt", 1, tokens, 3 * hidden, hidden, 1)
        yield from _passes("attention output", "nt", 1, tokens, hidden, hidden, 1)
    else:
        yield from _passes("qkv", "nt", 4, tokens, hidden, hidden, 1)
    yield from _passes("intermediate", "nt", 1, tokens, 4 * hidden, hidden, 1)
    yield from _passes("output", "nt", 1, tokens, hidden, 4 * hidden, 1)
    heads = given["batch"] * given["heads"]
    yield from _passes("attention scores", "nt", 1, sequence, sequence, head_size, heads)
    yield from _passes("attention context", "nn", 1, sequence, head_size, sequence, heads)


PRESET = Preset(
    ("batch", "sequence", "heads", "head_size"),
    {"fused_qkv": Parameter(False, (False, True))},
    layer_cases,
)

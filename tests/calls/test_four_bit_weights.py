"""Weights for gemm_w4: rounded here, or read from tensors as GPTQ and AWQ define them."""

import numpy as np
import pytest

from ridgepoint import calls
from support.libraries import integers

RNG = np.random.default_rng(0)


def dequantised(found):
    bits = np.stack([found.w & 15, found.w >> 4], 2).reshape(len(found.w), -1).astype(float)
    groups = np.arange(bits.shape[1]) // found.group
    zeros = 8 if found.zeros is None else found.zeros[:, groups]
    return (bits - zeros) * found.scales.astype(float)[:, groups]


def words(values, columns=range(8)):
    """Nibble i of word j holds column 8j + columns[i]."""
    packed = sum(values[:, c::8].astype(np.uint32) << 4 * i for i, c in enumerate(columns))
    return packed.view(np.int32)


def layer(k, size, symmetric=False):
    """As both formats see it: a row for each input."""
    groups = -(-k // size)
    bits, scales = RNG.integers(0, 16, (k, 24)), RNG.random((groups, 24)).astype(np.float16)
    zeros = np.full((groups, 24), 8) if symmetric else RNG.integers(0, 16, (groups, 24))
    own = np.arange(k) // size
    return bits, zeros, scales, ((bits - zeros[own]) * scales[own].astype(float)).T


def gptq(k=256, size=128, symmetric=False, less=1):
    bits, zeros, scales, wanted = layer(k, size, symmetric)
    return [words(bits.T).T, words(zeros) - less * 0x11111111, scales, np.arange(k) // size], wanted


def awq(k=256, size=128):
    bits, zeros, scales, wanted = layer(k, size)
    order = (0, 2, 4, 6, 1, 3, 5, 7)
    return [words(bits, order), words(zeros, order), scales], wanted


@pytest.mark.parametrize(("k", "size"), [(256, 32), (256, 64), (256, 128), (512, 256), (200, 200)])
def test_gptq_and_awq_give_the_weights_that_they_define(k, size):
    for load, (tensors, wanted) in (
        (calls.from_gptq, gptq(k, size)),
        (calls.from_awq, awq(k, size)),
    ):
        found = load(*tensors[:3])
        assert found.group == min(size, 128) and (dequantised(found) == wanted).all()


def test_gptqs_other_forms():
    tensors, wanted = gptq(less=0)
    assert (dequantised(calls.from_gptq(*tensors, checkpoint_format="gptq_v2")) == wanted).all()
    tensors, wanted = gptq(320, symmetric=True)  # Its last group is short.
    found = calls.from_gptq(*tensors)
    assert found.zeros is None and (dequantised(found) == wanted).all()


def test_gptq_asks_for_a_group_size_that_the_tensors_do_not_show():
    tensors, wanted = gptq(192)
    with pytest.raises(ValueError, match="group_size: 2 groups of K = 192 may hold 96 to 160"):
        calls.from_gptq(*tensors[:3])
    assert (dequantised(calls.from_gptq(*tensors[:3], group_size=128)) == wanted).all()
    tensors, wanted = gptq(4544)  # No other multiple of 32 gives 36 groups.
    assert (dequantised(calls.from_gptq(*tensors[:3])) == wanted).all()


@pytest.mark.parametrize("zero_points", [False, True])
def test_gptq_asks_for_the_format_where_the_tensors_look_like_v2(zero_points):
    found = calls.quantise_w4(RNG.normal(size=(24, 256)), zero_points=zero_points, dtype="fp16")
    qweight, scales = found.w.view(np.int32).T, found.scales.T
    qzeros = words(found.zeros.T if zero_points else np.full((2, 24), 8))
    with pytest.raises(ValueError, match="checkpoint_format: these zero points look like"):
        calls.from_gptq(qweight, qzeros, scales)
    first = calls.from_gptq(qweight, qzeros - 0x11111111, scales)
    assert (dequantised(first) == dequantised(found)).all()


@pytest.mark.parametrize(
    ("place", "change", "message"),
    [
        (3, lambda g_idx: g_idx[::-1], "g_idx: has reordered groups"),
        (3, lambda g_idx: np.minimum(np.arange(256) // 64, 1), "g_idx: its groups differ"),
        (3, lambda g_idx: g_idx[1:], "g_idx: has the shape"),
        (1, lambda qzeros: np.tile(qzeros, 2), "qzeros: has 8 bits"),
        (1, lambda qzeros: qzeros[1:], "qzeros: has 1 rows"),
        (0, lambda _: awq()[0][0], "GPTQ's is"),
        (0, lambda qweight: qweight.astype(float), "qweight: has the dtype float64"),
    ],
)
def test_a_layout_that_it_cannot_take_is_refused_by_name(place, change, message):
    tensors, _ = gptq()
    tensors[place] = change(tensors[place])
    with pytest.raises(ValueError, match=message):
        calls.from_gptq(*tensors)


def test_awq_refuses_gptqs_tensors_and_groups_of_16():
    with pytest.raises(ValueError, match="AWQ's is"):
        calls.from_awq(*gptq()[0][:3])
    with pytest.raises(ValueError, match="multiples of 32"):
        calls.from_awq(*awq(size=16)[0])


@pytest.mark.parametrize("zero_points", [False, True])
def test_each_weight_is_rounded_to_its_nearest_value(zero_points):
    w = RNG.normal(size=(6, 70)) * 10.0 ** np.arange(-3, 3)[:, None]
    w[0, :32], w[1] = 0, np.abs(w[1])
    found = calls.quantise_w4(w, group=32, zero_points=zero_points)
    groups = np.arange(70) // 32
    zeros = found.zeros[:, groups, None] if zero_points else 8
    steps = found.scales.astype(float)[:, groups]
    nearest = np.abs((np.arange(16.0) - zeros) * steps[..., None] - w[..., None]).min(2)
    errors = np.abs(dequantised(found) - w)
    np.testing.assert_allclose(errors, nearest, rtol=1e-4, atol=1e-12)
    assert (errors <= np.abs(w).max(1, keepdims=True) / (14 if zero_points else 7.7)).all()


@pytest.mark.parametrize(
    ("w", "message"),
    [(np.ones((2, 3)), "even K"), ([[1, np.nan]], "NaN"), ([[1e9, 1]], "too large for scales")],
)
def test_what_cannot_be_rounded_is_refused(w, message):
    with pytest.raises(ValueError, match=message):
        calls.quantise_w4(w, dtype="fp16")


@pytest.mark.slow
def test_the_tuned_kernel_needs_packed_weights_and_says_so(library, context):
    x, w = integers((3, 160), "bf16"), RNG.integers(0, 256, (24, 80), np.uint8)
    found = calls.W4Weights(w, np.ones((24, 2), x.dtype), None, 128)
    wanted = (x.astype(float) @ dequantised(found).T).astype(x.dtype).astype(float)
    x, w, scales, y = map(library.put, (x, found.w, found.scales, integers((3, 24), "bf16")))
    packed = (x, calls.Packed(w), calls.Packed(scales), y)
    assert calls.prepare(calls.gemm_w4, context, *packed).variant == "tma_wgmma"
    assert (library.get(calls.gemm_w4(context, *packed, chained=True)) == wanted).all()
    y = library.put(integers((3, 24), "bf16"))
    with pytest.warns(calls.SlowCallWarning, match="needs scales, w to be Packed"):
        assert (library.get(calls.gemm_w4(context, x, w, scales, y)) == wanted).all()

"""Arrays as models hold them: slices, other layouts, no rows, and what autograd knows of them."""

import copy
import pickle
import weakref

import numpy as np
import pytest

from ridgepoint import calls
from support.libraries import integers

ONE = np.ones(1, np.float32)


def exact(x, w):
    return x.astype(float) @ w.astype(float).T


def inside(array, left, width):
    """The array as a slice of a wider one, whose other columns hold 1."""
    wider = np.ones((*array.shape[:-1], width), array.dtype)
    wider[..., left : left + array.shape[-1]] = array
    return wider


@pytest.mark.parametrize(("n", "k", "width"), [(24, 32, 96), (21, 37, 96), (24, 32, 99)])
def test_slices_of_wider_arrays_are_read_and_written_where_they_lie(library, context, n, k, width):
    x, w, bias = integers((2, 3, k), "bf16"), integers((n, k), "bf16"), integers((n,), "bf16")
    qkv, wide_w = library.put(inside(x, 16, width)), library.put(inside(w, 8, width))
    y = library.sliced(qkv, np.s_[..., 64 : 64 + n])  # Its rows alternate with those of x.
    given = (
        library.sliced(qkv, np.s_[..., 16 : 16 + k]),
        library.sliced(wide_w, np.s_[:, 8 : 8 + k]),
    )
    calls.gemm(context, *given, y, bias=library.put(bias))
    wanted = inside(x, 16, width).astype(float)
    wanted[..., 64 : 64 + n] = exact(x, w) + bias
    assert (library.get(qkv) == wanted).all()


def test_slices_that_share_a_column_overlap(on_cpu):
    both, w = integers((4, 96), "bf16"), integers((24, 32), "bf16")
    with pytest.raises(ValueError, match=r"^y: overlaps x"):
        calls.gemm(on_cpu, both[:, 16:48], w, both[:, 40:64], bias=w[0, :24])


@pytest.mark.parametrize("dtype", ["bf16", "fp32"])
def test_lora_on_slices(on_cpu, dtype):
    x, w, a, b, bias = (integers(s, dtype) for s in ((3, 16), (24, 16), (8, 16), (24, 8), (24,)))
    wide = inside(x, 0, 64)
    calls.lora(on_cpu, wide[:, :16], w, a, b, wide[:, 32:56], bias=bias)
    assert (wide[:, 32:56] == exact(x, w) + exact(exact(x, a), b) + bias).all()
    assert (wide[:, 16:32] == 1).all() and (wide[:, 56:] == 1).all()


@pytest.mark.parametrize(("m", "k", "pitch"), [(4, 512, 4), (5, 384, 5), (5, 384, 8), (1, 256, 1)])
def test_block_scales_as_pytorch_holds_them(on_cpu, m, k, pitch):
    """At 4x512 the two layouts have one shape, and only the strides tell them apart."""
    x, w, depth = integers((m, k), "e4m3"), integers((144, k), "e4m3"), k // 128
    x_scale, w_scale = (2.0 ** integers((rows, depth), "fp32") for rows in (m, 2))
    wanted = exact(x * x_scale.repeat(128, 1), w * w_scale.repeat(128, 1).repeat(128, 0)[:144])
    column_major = inside(x_scale.T, 0, pitch)[:, :m].T
    for of_w in (w_scale, w_scale.T, inside(w_scale, 0, 4), inside(w_scale, 0, 4).T):
        y = calls.gemm_fp8(
            on_cpu, x, w, column_major, of_w, integers((m, 144), "bf16"), scaling="block"
        )
        np.testing.assert_allclose(y.astype(float), wanted, 2**-8)


def test_row_major_scales_of_x_are_refused_with_a_remedy_that_works(on_cpu):
    x, w, y = integers((8, 256), "e4m3"), integers((16, 256), "e4m3"), integers((8, 16), "bf16")
    scales = np.ones((8, 2), np.float32), np.ones((1, 2), np.float32)
    with pytest.raises(ValueError, match=r"^x_scale: .*s\.T\.contiguous\(\)\.T"):
        calls.gemm_fp8(on_cpu, x, w, *scales, y, scaling="block")
    calls.gemm_fp8(on_cpu, x, w, scales[0].T.copy().T, scales[1], y, scaling="block")
    assert (y == exact(x, w).astype(y.dtype)).all()


def test_small_arrays_need_only_their_own_alignment_and_targets_may_have_32_bits(on_cpu):
    wide, labels = integers((4, 45), "bf16"), np.array([9, 0, 36, -100], np.int32)
    logits, numbers = wide[1:, 3:40], np.ones(9, np.float32)
    x, before = logits.astype(float), wide.copy()
    losses = calls.cross_entropy(on_cpu, logits, labels[1:], numbers[1:4], numbers[5:8])
    np.testing.assert_allclose(losses[:2], np.log(np.exp(x).sum(1))[:2] - x[[0, 1], [0, 36]], 1e-5)
    assert losses[2] == 0 and not logits[2].any() and logits[0, 0] < 0
    logits[:] = x
    assert (wide == before).all()


def test_the_backward_pass_on_slices(on_cpu):
    wide, targets = integers((3, 20), "fp32"), np.array([0, 4, 2], np.int32)
    wanted = wide.copy()
    wanted[:, :5] += wide[:, 8:13] - (np.arange(5) == targets[:, None])
    with pytest.warns(calls.SlowCallWarning, match="contiguous"):
        calls.cross_entropy_backward(on_cpu, wide[:, :5], wide[:, 8:13], targets, ONE.repeat(3))
    assert (wide == wanted).all()


@pytest.mark.parametrize("scaling", ["tensor", "row", "block"])
def test_no_rows_are_no_work_but_are_still_checked(library, context, scaling):
    x, w = (library.put(integers((rows, 32), "fp32")) for rows in (0, 16))
    xq, x_scale = calls.quantise_activations(context, x, scaling=scaling)
    wq, w_scale = calls.quantise_weights(context, w, scaling=scaling)
    y = library.put(integers((0, 16), "bf16"))
    assert calls.gemm_fp8(context, xq, wq, x_scale, w_scale, y, scaling=scaling) is y
    for wrong in ((0, 8), (4, 16)):
        y = library.put(integers(wrong, "bf16"))
        with pytest.raises(ValueError, match=r"^y: has the shape"):
            calls.gemm_fp8(context, xq, wq, x_scale, w_scale, y, scaling=scaling)


def test_a_sum_of_no_terms_is_refused(on_cpu):
    with pytest.raises(ValueError, match=r"^x: has the shape \(4, 0\), which is empty"):
        calls.gemm(on_cpu, *(integers(shape, "bf16") for shape in ((4, 0), (8, 0), (4, 8))))


@pytest.mark.parametrize(
    ("targets", "is_right"),
    [
        ((6, 2), True),
        ((12,), True),
        ((12, 1), True),
        ((3, 2, 2), True),
        ((2, 6), False),
        ((4, 3), False),
    ],
)
def test_leading_sizes_must_agree_or_be_flat(on_cpu, targets, is_right):
    given = (
        integers((6, 2, 40), "bf16"),
        np.zeros(targets, np.int32),
        ONE.repeat(12),
        ONE.repeat(12),
    )
    if is_right:
        assert (calls.cross_entropy(on_cpu, *given) != 1).all()
    else:
        with pytest.raises(ValueError, match=r"^targets: its leading sizes .* \(6, 2\) of logits"):
            calls.cross_entropy(on_cpu, *given)


@pytest.mark.parametrize(
    ("x", "w", "y"),
    [
        ((2, 3, 8), (8, 8), (3, 2, 8)),
        ((2, 3, 4, 8), (3, 2, 8, 8), (2, 3, 4, 8)),
        ((2, 4, 8), (2, 8, 8), (4, 2, 8)),
    ],
)
def test_so_must_those_of_a_product(on_cpu, x, w, y):
    with pytest.raises(ValueError, match="leading sizes"):
        calls.gemm(on_cpu, *(integers(shape, "bf16") for shape in (x, w, y)))


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))]
)
def test_a_copy_of_packed_weights_outlives_the_original(on_cpu, duplicate):
    x, w, y = (integers(shape, "bf16") for shape in ((3, 16), (8, 16), (3, 8)))
    calls.gemm(on_cpu, x, original := calls.Packed(w), y)
    again, (held,) = duplicate(original), [weakref.ref(r.array) for r in original.copies.values()]
    again.array = w
    del original
    assert held() is None and not again.copies
    assert (calls.gemm(on_cpu, x, again, y) == exact(x, w)).all() and len(again.copies) == 1


@pytest.mark.slow
def test_packed_weights_are_copied_once_whatever_the_gain(on_cpu):
    x, gain, one = integers((3, 32), "bf16"), integers((32,), "bf16"), np.ones(1, np.float32)
    up, down = (calls.Packed(integers(shape, "e4m3")) for shape in ((32, 32), (32, 16)))

    def result(gain):
        return calls.mlp_fp8(on_cpu, x, gain, up, one, down, one, np.empty_like(x), chained=True)

    wanted, promise = result(gain), calls.Packed(gain)
    assert (result(promise) == wanted).all()
    assert [len(each.copies) for each in (up, down, promise)] == [1, 1, 0]


def test_autograd_is_told_of_a_write_in_place(on_cpu):
    torch = pytest.importorskip("torch")
    logits = torch.randn(2, 8, dtype=torch.bfloat16, requires_grad=True).tanh()
    targets = torch.zeros(2, dtype=torch.int32)
    calls.cross_entropy(on_cpu, logits, targets, torch.ones(2), torch.empty(2))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        logits.backward(logits.detach())
    assert calls.fill_normal(on_cpu, torch.empty(4))._version == 1 and targets._version == 0


def test_a_tensor_without_storage_is_refused_also_after_a_right_call(on_cpu):
    torch = pytest.importorskip("torch")

    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *arguments, **keywords):
            raise NotImplementedError

    logits = torch.ones(2, 8, dtype=torch.bfloat16)
    rest = torch.zeros(2, dtype=torch.int32), torch.ones(2), torch.empty(2)
    calls.cross_entropy(on_cpu, logits, *rest)
    wrapper = torch.Tensor._make_wrapper_subclass(Wrapper, (2, 8), dtype=torch.bfloat16)
    for bad in (wrapper, logits.to_sparse(), logits.to("meta")):
        with pytest.raises(ValueError, match=r"^logits: (has no storage|is on the device 'meta')"):
            calls.cross_entropy(on_cpu, bad, *rest)


def test_a_residual_may_be_a_slice(library, context):
    x, w, residual = (integers(shape, "bf16") for shape in ((3, 32), (24, 32), (3, 24)))
    sliced = library.sliced(library.put(inside(residual, 8, 40)), np.s_[:, 8:32])
    y = calls.gemm(context, *map(library.put, (x, w, residual)), residual=sliced)
    assert (library.get(y) == exact(x, w) + residual).all()


@pytest.mark.slow
def test_a_gemm_takes_the_scales_that_the_one_before_it_found(on_cpu):
    x, w, identity = integers((3, 32), "e4m3"), integers((288, 32), "e4m3"), np.eye(144)
    inner, scales = np.empty((3, 144), x.dtype), np.empty((2, 4), np.float32)
    found = {"activation": "swiglu", "out_scaling": "block", "y_scale": scales}
    calls.gemm_fp8(on_cpu, x, w, ONE, ONE, inner, **found)
    y, ones = integers((3, 144), "bf16"), np.ones((2, 2), np.float32)
    calls.gemm_fp8(on_cpu, inner, identity.astype(x.dtype), scales, ones, y, scaling="block")
    gate, up = exact(x, w[::2]), exact(x, w[1::2])
    wanted = gate / (1 + np.exp(-gate)) * up
    np.testing.assert_allclose(y.astype(float), wanted, rtol=0.07, atol=0.01)
    with pytest.raises(ValueError, match="w: has 287 weight rows"):
        calls.gemm_fp8(on_cpu, x, w[1:], ONE, ONE, inner, **found)
    with pytest.raises(ValueError, match="out_scaling: block needs a y of e4m3"):
        calls.gemm_fp8(on_cpu, x, w, ONE, ONE, y, **found)

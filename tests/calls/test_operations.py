import numpy as np
import pytest

from ridgepoint import calls
from ridgepoint.device.base import numpy_type
from support.libraries import integers


@pytest.mark.parametrize("layout", ["nt", "nn", "tn", "tt"])
def test_gemm_of_a_batch(library, context, layout):
    x, w = integers((2, 3, 16, 24), "fp16"), integers((2, 3, 24, 8), "fp16")
    stored = (
        np.ascontiguousarray(a.mT if c == "t" else a) for a, c in zip((x, w), layout, strict=True)
    )
    y = library.put(integers((2, 3, 16, 8), "fp16"))
    assert calls.gemm(context, *map(library.put, stored), y, layout=layout) is y
    assert (library.get(y) == x @ w).all()


@pytest.mark.parametrize("packed", [False, True])
def test_gemm_takes_tokens_in_any_arrangement_and_sees_new_values(library, context, packed):
    w, y = integers((40, 72), "bf16"), library.put(integers((2, 5, 40), "bf16"))
    weights = calls.Packed(library.put(w)) if packed else library.put(w)
    for seed in (1, 2):
        x = integers((2, 5, 72), "bf16", seed)
        calls.gemm(context, library.put(x), weights, y, chained=packed)
        assert (library.get(y) == x.astype(float) @ w.astype(float).T).all()


@pytest.mark.parametrize("scaling", ["tensor", "row", "block", "channel"])
def test_gemm_fp8_of_quantised_operands(library, context, scaling):
    random = np.random.default_rng(0)
    x, w = (random.normal(size=(rows, 272)).astype(np.float32) for rows in (5, 144))
    if scaling != "tensor":  # A scale from the wrong place is then far out.
        x[1] *= 1 if scaling == "channel" else 1e5
        w[128:] *= 1e-5
    if scaling == "block":
        x[:, 128:256] *= 1e-6
        w[:, 128:256] *= 1e6
    xq, x_scale = calls.quantise_activations(context, library.put(x), scaling=scaling)
    wq, w_scale = calls.quantise_weights(context, library.put(w), scaling=scaling)
    assert np.abs(library.get(xq)).max() == np.abs(library.get(wq)).max() == 448
    y = library.put(integers((5, 144), "bf16"))
    calls.gemm_fp8(context, xq, wq, x_scale, w_scale, y, scaling=scaling)
    assert (np.abs(library.get(y) - x @ w.T) < 0.02 * np.abs(x) @ np.abs(w).T).all()


def test_zeros_quantise_to_zeros(library, context):
    values, scale = calls.quantise_weights(context, library.put(np.zeros((2, 3), np.float32)))
    assert not library.get(values).any() and library.get(scale) == 1


@pytest.mark.parametrize(("dtype", "layout"), [("bf16", "nt"), ("fp32", "nn")])
def test_lora(library, context, dtype, layout):
    x, w, a, b = (integers(shape, dtype) for shape in ((3, 16), (16, 24), (16, 4), (4, 24)))
    stored = (np.ascontiguousarray(m.T if layout == "nt" else m) for m in (w, a, b))
    y = library.put(integers((3, 24), dtype))
    calls.lora(context, library.put(x), *map(library.put, stored), y, alpha=2, layout=layout)
    x, w, a, b = (m.astype(float) for m in (x, w, a, b))
    assert (library.get(y) == x @ (w + 2 * a @ b)).all()


def test_lora_packs_only_if_all_of_its_weights_are_promised(on_cpu):
    x, w, a, b, y = (integers(s, "bf16") for s in ((3, 16), (24, 16), (8, 16), (24, 8), (3, 24)))
    w, *adapter = map(calls.Packed, (w, a, b))
    assert calls.prepare(calls.lora, on_cpu, x, w, a, b, y).params["weights"] == "row_major"
    assert calls.prepare(calls.lora, on_cpu, x, w, *adapter, y).params["weights"] == "packed"
    for factor in (1, -1):  # Another adapter, on the same weights.
        calls.lora(on_cpu, x, w, adapter[0], calls.Packed((factor * b).astype(b.dtype)), y)
        merged = w.array.astype(float) + factor * b.astype(float) @ a.astype(float)
        assert (y == x.astype(float) @ merged.T).all()


def test_cross_entropy_and_its_backward(library, context):
    logits, targets = integers((2, 2, 37), "bf16"), np.array([[0, 36], [7, 5]])
    probs = np.exp(logits.astype(float)) / np.exp(logits.astype(float)).sum(-1, keepdims=True)
    hot, dlosses = np.arange(37) == targets[..., None], np.full((2, 2), 0.5, np.float32)
    given = [library.put(array) for array in (logits, targets, dlosses, dlosses)]
    calls.prepare(calls.cross_entropy, context, *given, ignore_index=7)
    assert (library.get(given[0]) == logits).all()
    losses = calls.cross_entropy(context, *given, ignore_index=7)
    counts = targets != 7
    np.testing.assert_allclose(
        library.get(losses), -np.log(probs[hot]).reshape(2, 2) * counts, 1e-5
    )
    np.testing.assert_allclose(library.get(given[0]), (probs - hot) / 2 * counts[..., None], 2**-8)

    dlogits, probs = library.put(np.ones((2, 2, 37), np.float32)), probs.astype(np.float32)
    calls.cross_entropy_backward(context, dlogits, library.put(probs), *given[1:3])
    np.testing.assert_allclose(library.get(dlogits), 1 + (probs - hot) / 2, 1e-6)


def test_the_generator_is_one_sequence_for_each_seed(library):
    def drawn(seed, *counts, offset=0):
        context = calls.open_context(library.device, seed=seed)
        context.advance(offset)
        arrays = [library.put(np.zeros(count, np.float32)) for count in counts]
        values = [library.get(calls.fill_normal(context, array, 3, 2)) for array in arrays]
        assert context.offset == offset + sum(counts)
        return np.concatenate(values)

    whole = drawn(1, 4000)
    assert (drawn(1, 1000, 3000) == whole).all() and (drawn(1, 5, offset=3995) == whole[-5:]).all()
    assert not (drawn(2, 4000) == whole).any()
    assert (whole.mean(), whole.std()) == pytest.approx((3, 2), abs=0.1)


def test_uniform_values_fill_their_range(on_cpu):
    values = calls.fill_uniform(on_cpu, np.zeros((10, 100), np.float32), -1, 3)
    assert -1 <= values.min() < -0.9 and 2.9 < values.max() <= 3


def fp8_arguments():
    shapes = {"x": (4, 32), "w": (16, 32), "x_scale": (1,), "w_scale": (1,), "y": (4, 16)}
    dtypes = ("e4m3", "e4m3", "fp32", "fp32", "bf16")
    return {name: integers(shapes[name], d) for name, d in zip(shapes, dtypes, strict=True)}


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("x", lambda given: integers((4, 32), "fp16"), "dtype fp16, which should be e4m3 or e5m2"),
        ("w_scale", lambda given: np.ones(1), "dtype fp64"),
        ("w", lambda given: integers((16, 48), "e4m3"), r"\(16, 48\); .* need \(16, 32\)"),
        ("y", lambda given: integers((16, 4), "bf16"), r"need \(4, 16\)"),
        ("x", lambda given: integers((32,), "e4m3"), "two sizes or more"),
        ("y", lambda given: integers((0, 16), "bf16"), r"need \(4, 16\)"),
        ("w", lambda given: integers((32, 16), "e4m3").T, "strides"),
        ("x", lambda given: integers((129,), "e4m3")[1:].reshape(4, 32), "aligned to 16"),
        ("y", lambda given: given["x"].view(numpy_type("bf16")), "overlaps x"),
        ("y", lambda given: read_only(given["y"]), "read-only"),
        ("x", lambda given: calls.Packed(given["x"]), "only weights"),
        ("x", lambda given: calls.Typed(given["y"], "e4m3"), "does not hold the bits"),
        ("x_scale", lambda given: 1.0, "found a float"),
        ("y_scale", lambda given: given["x_scale"], "goes with a y of e4m3"),
        ("scaling", lambda given: "rows", "tensor or row or block"),
    ],
)
def test_a_wrong_argument_is_named_also_after_a_right_call(on_cpu, name, spoil, message):
    given = fp8_arguments()
    calls.gemm_fp8(on_cpu, **given)
    with pytest.raises((ValueError, TypeError), match=f"^{name}: .*{message}"):
        calls.gemm_fp8(on_cpu, **given | {name: spoil(given)})


def test_bits_can_stand_for_a_type_that_a_library_lacks(on_cpu):
    given = fp8_arguments()
    expected = calls.gemm_fp8(on_cpu, **given).copy()
    bits = {"w": calls.Packed(calls.Typed(given["w"].view(np.uint8), "e4m3"))}
    assert (calls.gemm_fp8(on_cpu, **given | bits | {"y": 0 * expected}) == expected).all()


def test_a_card_that_is_not_there_is_one_sentence():
    with pytest.raises(RuntimeError, match="device: 99"):
        calls.open_context(99)

"""One plan serves a range of M. Each call in it must give what a plan of its own gives."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ridgepoint import calls
from ridgepoint.runtime import caller
from ridgepoint.spec.rows import range_of
from support.libraries import integers

ONE = np.ones(1, np.float32)


@pytest.fixture
def plans(monkeypatch):
    """Those that are made. Arrays that are aligned to 256 bytes get a plan of their own, and the
    host's are so by chance, so that is left out."""
    monkeypatch.setattr(caller, "ALIGNMENT", 16)
    made, plan = [], caller.Plan
    monkeypatch.setattr(caller, "Plan", lambda *given: (made.append(plan(*given)), made[-1])[1])
    return made


@given(st.integers(1, 5000))
def test_the_ranges_cover_every_m_once_and_add_no_tile(m):
    found = range_of(m)
    assert m in found and range_of(found[0]) == range_of(found[-1]) == found
    assert range_of(found.stop).start == found.stop and -(-m // 128) == -(-found[-1] // 128)


def exact(x, w):
    return x.astype(float) @ w.astype(float).T


@pytest.mark.parametrize("ms", [(16, 2, 7), (17, 30, 32), (129, 160, 131)])
@pytest.mark.parametrize(("n", "k"), [(24, 32), (21, 37)])
def test_a_gemm(library, context, plans, ms, n, k):
    w = integers((n, k), "bf16")
    packed = calls.Packed(library.put(w))
    for m in ms:
        x, residual = integers((m, k), "bf16"), integers((m, n), "bf16")
        y = library.put(np.ones((m + 1, n), x.dtype))
        rows = library.sliced(y, np.s_[:m])
        calls.gemm(context, library.put(x), packed, rows, residual=library.put(residual))
        assert (library.get(rows) == exact(x, w) + residual).all() and (
            library.get(y)[m] == 1
        ).all()
    assert len(plans) == len(packed.copies) == 1


@pytest.mark.parametrize("scaling", ["tensor", "row", "block"])
@pytest.mark.parametrize("chained", [False, True])
def test_quantising_and_an_fp8_gemm(library, context, plans, scaling, chained):
    wide = integers((144, 272), "fp32")
    w, w_scale = calls.quantise_weights(context, library.put(wide), scaling=scaling)
    for m in (19, 32, 17, 22):
        x = integers((m, 272), "fp32") * 2.0 ** (np.arange(m, dtype=np.float32)[:, None] % 5)
        xq, x_scale = calls.quantise_activations(
            context, library.put(x), scaling=scaling, chained=chained
        )
        y = library.put(integers((m, 144), "bf16"))
        calls.gemm_fp8(context, xq, w, x_scale, w_scale, y, scaling=scaling, chained=chained)
        np.testing.assert_allclose(library.get(y), exact(x, wide), 2**-7, 0.05)
    assert len(plans) == 3


def test_lora_in_a_tall_tile(library, context, plans):
    w, a, b = (integers(shape, "bf16") for shape in ((24, 16), (8, 16), (24, 8)))
    weights = list(map(library.put, (w, a, b)))
    for m in (150, 129):
        x, y = integers((m, 16), "bf16"), library.put(integers((m, 24), "bf16"))
        calls.lora(context, library.put(x), *weights, y)
        assert (library.get(y) == exact(x, w) + exact(exact(x, a), b)).all()
    assert len(plans) == 1


@pytest.mark.slow
def test_an_mlp_gives_each_row_the_same_at_any_m(library, context, plans):
    x, gain = integers((16, 144), "bf16"), integers((144,), "bf16")
    up, down = integers((272, 144), "e4m3"), integers((144, 136), "e4m3")
    weights = [library.put(each) for each in (gain, up, ONE / 8, down, ONE / 8)]
    found = [
        library.get(calls.mlp_fp8(context, library.put(x[:m]), *weights, library.put(x[:m])))
        for m in (16, 3, 9)
    ]
    assert all((each == found[0][: len(each)]).all() for each in found) and len(plans) == 1
    assert np.abs(found[0] - x.astype(float)).mean() > 1


@pytest.mark.parametrize(
    ("name", "spoilt", "message"),
    [
        ("y", lambda given: integers((4, 16), "bf16"), r"need \(6, 16\)"),
        ("y", lambda given: integers((3, 2, 16), "bf16"), "leading sizes"),
        ("y", lambda given: integers((16, 6), "bf16").T, "strides"),
        ("x_scale", lambda given: ONE.repeat(4), r"need \(6,\)"),
        ("x_scale", lambda given: ONE.repeat(12)[::2], "strides"),
        ("x_scale", lambda given: np.ones(6), "dtype"),
        ("y", lambda given: given["x"].view(given["y"].dtype), "overlaps x"),
    ],
)
def test_a_new_m_in_a_known_range_is_checked_too(on_cpu, name, spoilt, message):
    def arguments(*leading):
        x, y = integers((*leading, 32), "e4m3"), integers((*leading, 16), "bf16")
        rest = {"w": integers((16, 32), "e4m3"), "w_scale": ONE.repeat(16), "scaling": "row"}
        return {"x": x, "y": y, "x_scale": ONE.repeat(np.prod(leading)), **rest}

    calls.gemm_fp8(on_cpu, **arguments(2, 2))
    given = arguments(2, 3)
    with pytest.raises(ValueError, match=f"^{name}: .*{message}"):
        calls.gemm_fp8(on_cpu, **given | {name: spoilt(given)})

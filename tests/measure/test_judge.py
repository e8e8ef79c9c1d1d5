"""The checker is checked: right results pass and wrong ones do not, at full depth."""

from contextlib import closing

import numpy as np
import pytest

from ridgepoint.device.base import numpy_type
from ridgepoint.measure.checking import judge as judging
from ridgepoint.measure.checking.compare import compare
from ridgepoint.spec.buffers import EXACT, REAL, Buffer, Role
from ridgepoint.spec.launch import Memset, Program
from ridgepoint.store.jobs import Candidate
from support.lab import GEMM, gemm_case, gemm_macros

CASE = gemm_case(8, 64, 4096)
CANDIDATE = Candidate("test", "own", {}, "", None)


def answer(bench, copy=0, terms=slice(None)):
    """Computed in FP32, apart from the reference."""
    x, w, x_scale, w_scale = (
        bench.read(bench.operands[name].view(copy)).astype(np.float32)
        for name in ("x", "w", "x_scale", "w_scale")
    )
    return x[:, terms] @ w[:, terms].T * x_scale * w_scale


def with_element(index, change):
    def spoil(bench):
        y = answer(bench)
        y[index] = change(y[index])
        return y

    return spoil


SPOILED = {
    "zeros": lambda bench: 0 * answer(bench),
    "a NaN": with_element((3, 5), lambda _: np.nan),
    "an infinity": with_element((3, 5), lambda _: np.inf),
    "one wrong element": with_element((7, 63), lambda y: 1.02 * y + 8 * np.sign(y + 0.5)),
    "an unwritten tail": with_element((-1, slice(-3, None)), lambda _: np.nan),
    "a dropped term": lambda bench: answer(bench, terms=slice(1, None)),
}


@pytest.fixture(params=["host", "device"])
def reference_build(cpu, request, monkeypatch):
    if request.param == "device":
        monkeypatch.setattr(judging, "HOST_FLOPS", 0)
        return cpu.build("gemm_fp8/reference.cu", defines=gemm_macros(CASE))


@pytest.fixture(params=[REAL, EXACT])
def judge(cpu, request, reference_build, monkeypatch):
    monkeypatch.setattr(judging, "CHUNK_ELEMENTS", 3 * 64)
    with closing(cpu.bench(GEMM.operands(CASE), copies=3)) as bench:
        yield judging.Judge(bench, GEMM, CASE, reference_build, 1, request.param)


def verdict(cpu, judge, *outputs, accuracy="standard"):
    for copy, y in enumerate(outputs):
        cpu.upload(judge.bench.operands["y"].view(copy), y.astype(numpy_type("bf16")))
    return judge.verdict(CANDIDATE, Program((), accuracy=accuracy), range(len(outputs)))


def test_a_right_result_passes_and_each_copy_has_its_own(cpu, judge):
    answers = [answer(judge.bench, copy) for copy in range(3)]
    assert verdict(cpu, judge, *answers).reason == ""
    assert verdict(cpu, judge, answers[0], answers[0]).reason
    assert verdict(cpu, judge, *answers[:2], answers[1]).reason


@pytest.mark.parametrize("accuracy", ["standard", "fast"])
@pytest.mark.parametrize("fault", SPOILED)
def test_a_wrong_result_fails(cpu, judge, fault, accuracy):
    found = verdict(cpu, judge, SPOILED[fault](judge.bench), accuracy=accuracy)
    assert found.error_over_bound > 1 and found.row()["status"] == "wrong"


def test_the_worst_element_is_named_across_chunks(cpu, judge):
    found = verdict(cpu, judge, SPOILED["one wrong element"](judge.bench))
    assert "1 out of bound; the worst is y[7, 63]" in found.reason


@pytest.mark.parametrize(
    ("index", "words"),
    [
        (np.s_[:, -3:], "fill the last 3 columns"),
        (np.s_[:4], "fill the first 4 rows"),
        (np.s_[2:7:2, 9], "are spread over column 9 of rows 2 to 6"),
        (np.s_[:], "fill the whole output"),
    ],
)
def test_the_pattern_of_the_bad_elements_is_named(cpu, judge, index, words):
    found = verdict(cpu, judge, with_element(index, lambda _: np.nan)(judge.bench))
    assert found.reason.endswith(f"; they {words}")


def test_a_nan_in_the_reference_or_its_bound_fails_too():
    one, nan = np.ones(1), np.full(1, np.nan)
    y = Buffer("y", (1,), "fp32", Role.OUTPUT)
    assert compare(y, one, nan, one, None).bad == compare(y, 2 * one, one, nan, None).bad == 1


@pytest.mark.parametrize(
    ("name", "offset", "reason"),
    [
        ("y", -1, "wrote outside y"),
        ("y", 2 * 8 * 64, "wrote outside y"),
        ("x_scale", 4, "wrote outside x_scale"),
        ("w", 64 * 4096 - 1, "changed its input w"),
        ("counters", 5, "did not leave its state counters zero"),
    ],
)
def test_one_stray_byte_is_found_and_mended(cpu, judge, name, offset, reason):
    bench = judge.bench
    program = Program((), (Buffer("counters", (7,), "u8", Role.STATE),))
    bench.reset(program, None)
    bench.device.fill(bench.views(program, None, copy=2)[name].address + offset, 1, 0x7F)
    assert judge.verdict(CANDIDATE, program).reason == reason
    assert verdict(cpu, judge, answer(bench)).reason == ""


def test_a_floor_must_write_all_of_its_output(judge):
    floor, bench = Candidate("floor", "floor", {}, "", None), judge.bench
    program = Program((Memset("y"),))
    assert judge.verdict(floor, program).reason == "did not write all of its output"
    bench.call(program, None)()
    assert judge.verdict(floor, program).reason == ""


def test_operands_follow_their_distributions(lab):
    with closing(lab.bench(GEMM.operands(CASE))) as bench:
        bench.draw(0)
        w = bench.read(bench.operands["w"].view(0)).astype(float)
        assert abs(w.mean()) < 1 and w.std() == pytest.approx(64, rel=0.02)
        bench.draw(0, EXACT)
        w = bench.read(bench.operands["w"].view(0)).astype(float)
        assert set(np.unique(w)) == {-2, -1, 0, 1, 2}
        assert (w != 0).mean() == pytest.approx(0.25, rel=0.05)

"""The host's side of the pipeline on a card, against a stand-in for the driver."""

from dataclasses import replace
from pathlib import Path

from ridgepoint.config.layers import Layer
from ridgepoint.config.models import validate
from ridgepoint.device.probe import find_here
from ridgepoint.measure.task import open_device
from ridgepoint.measure.timing.timer import Timer
from ridgepoint.runner.cards import cards_for
from ridgepoint.spec.card import Card
from ridgepoint.spec.launch import ExternalCall, Program
from support.driver import run_with_driver, seen, skip_the_check_of_argument_sizes
from support.lab import GEMM, Lab, experiment, gemm_case, unsupervised


def a_job_on_a_declared_card(folder):
    skip_the_check_of_argument_sizes()
    cards = cards_for(validate([Layer("", {"experiments": experiment()})]))
    assert [found.index for found in cards] == [0, 2] and cards[0].uuid != cards[1].uuid

    lab = Lab(Card(cards[0].card.name, "sm_90a", 0, 0, 0, ""), Path(folder))
    for name in lab.setting.tools.values():
        lab.compiled(name)
    lab.device = gpu = open_device(lab.setting, lab.store, 2)
    assert gpu.card.multiprocessors == 132
    program, build = lab.program("naive", case := gemm_case(3, 16, 16), block_size=48)
    assert gpu.occupancy(program.steps[0], build) == 2 * 64 / 2048

    bench, timer = lab.bench(GEMM.operands(case), 2), Timer(gpu, lab.setting, unsupervised())
    bench.draw(0)
    before = seen("launches").value
    gpu.side_by_side(bench.call(program, build), bench.call(program, build))()
    assert seen("launches").value == before + 2
    for mode in ("serial", "activated", "flushed", "sustained"):
        assert timer.timing({}, mode, bench, program, build).first_us == 2000
    assert (seen("last_stream").value, seen("last_context").value) == (gpu.queue, 12)

    assert seen("allocations").value > 0 and seen("modules").value > 0
    gpu.forget_all()
    assert seen("allocations").value == seen("modules").value == 0
    lab.bench(GEMM.operands(case), 1).call(program, build)()
    assert seen("modules").value > 0


def test_a_job_on_a_declared_card(driver, tmp_path):
    run_with_driver(driver, a_job_on_a_declared_card, tmp_path)


def a_library_that_always_asks_for_overlap(folder):
    skip_the_check_of_argument_sizes()
    lab = Lab(find_here("0")[0].card, Path(folder))
    for name in lab.setting.tools.values():
        lab.compiled(name)
    program, build = lab.program("naive", case := gemm_case(3, 16, 16))
    bench, timer = lab.bench(GEMM.operands(case), 3), Timer(lab.device, lab.setting, unsupervised())
    eager = Program((replace(program.steps[0], chainable=True),) * 2)
    peer = Program((ExternalCall(lambda binding: bench.call(eager, build, chained=True)),))

    def edges(mode):
        overlaps = timer.timing({}, mode, bench, peer, None).graph.overlaps
        return overlaps, seen("programmatic_edges").value, seen("full_edges").value

    # The graph is a scrub, three untimed calls, an event, one timed call and an event. Each call is
    # two launches, which may overlap each other in any mode.
    assert edges("chained") == (True, 8, 2)
    assert edges("serial") == (False, 5, 5)


def test_serial_removes_the_overlap_between_calls_and_keeps_that_within_one(driver, tmp_path):
    run_with_driver(driver, a_library_that_always_asks_for_overlap, tmp_path)

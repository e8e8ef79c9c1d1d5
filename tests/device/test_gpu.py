"""The host's side of the pipeline on a card, against a stand-in for the driver."""

from pathlib import Path

from ridgepoint.cards import cards_for
from ridgepoint.measure.task import open_device
from ridgepoint.measure.timing import Timer
from ridgepoint.plan.card import Card
from ridgepoint.plan.config import validate
from ridgepoint.plan.layers import Layer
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
        assert timer.entry({}, mode, bench, program, build).first_us == 2000
    assert (seen("last_stream").value, seen("last_context").value) == (gpu.queue, 12)


def test_a_job_on_a_declared_card(driver, tmp_path):
    run_with_driver(driver, a_job_on_a_declared_card, tmp_path)

import subprocess
import sys

import pytest

from ridgepoint.errors import UserError
from ridgepoint.files import PACKAGE
from ridgepoint.study import open_study

GOOD = """\
device: cpu
experiments:
  - name: first
    operation: gemm_fp8
    shapes: {M: [1, 2], N: 32, K: 64}
    variants:
      naive: {block_size: [32, 64]}
"""


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def plan(text, *more_files, **overrides):
        (tmp_path / "config.yaml").write_text(text)
        return open_study(more_files, overrides).run

    return plan


def own(run):
    candidates = run.experiments[0].checks[0].candidates
    return [(c.variant, c.params) for c in candidates if c.kind == "own"]


def test_shapes_are_a_product_and_defaults_are_filled_in(plan):
    run = plan(GOOD)
    assert [str(check.cases[0]) for check in run.experiments[0].checks] == ["1x32x64", "2x32x64"]
    assert run.experiments[0].checks[0].cases[0].options["scaling"] == "tensor"
    assert own(run) == [("naive", {"block_size": size, "nvcc_flags": ""}) for size in (32, 64)]


def test_a_variant_without_parameters_gets_its_default_sweep(plan):
    run = plan(GOOD.replace("{block_size: [32, 64]}", ""))
    assert sorted(params["block_size"] for _, params in own(run)) == [32, 64, 128, 256, 512, 1024]


def test_flags_and_compile_time_parameters_make_builds_and_block_sizes_do_not(plan):
    sweep = 'nvcc_flags: ["", --use_fast_math]}\n      shared_tiles: {tile_k: [16, 32]}'
    builds = plan(GOOD.replace("64]}", f"64], {sweep}")).builds
    assert sorted(b.flags for b in builds if "naive" in b.source) == ["", "--use_fast_math"]
    assert sorted(b.defines["TILE_K"] for b in builds if "tiles" in b.source) == [16, 32]


def test_compare_splits_a_variant_into_series(plan):
    candidates = plan(GOOD + "    compare: block_size\n").experiments[0].checks[0].candidates
    series = {candidate.series for candidate in candidates if candidate.kind != "peer"}
    assert series == {"naive (block_size 32)", "naive (block_size 64)", "floor"}


def test_a_later_file_replaces_the_experiments(plan, tmp_path):
    (tmp_path / "other.yaml").write_text(GOOD.replace("first", "second").replace("device: cpu", ""))
    run = plan(GOOD, "other.yaml", seed="3")
    assert [e.name for e in run.experiments] == ["second"]
    assert run.setting.seed == 3 and run.setting.card.is_cpu


def test_only_keeps_one_variant_with_its_peers_and_floors(plan):
    text = GOOD + "      mma_sync:\n" + GOOD.split("experiments:\n")[1].replace("first", "a/b")
    (experiment,) = plan(text, only="first/mma_sync").experiments
    variants = {candidate.variant for candidate in experiment.checks[0].candidates}
    assert variants >= {"mma_sync", "cublaslt", "floor_bulk"} and "naive" not in variants
    assert [e.name for e in plan(text, only="a/b").experiments] == ["a/b"]
    with pytest.raises(UserError, match=r"--config: only: unknown variant 'nave'.*'naive'"):
        plan(text, only="a/b/nave")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("device: cpu", "device: gpu", r":1: device: found 'gpu', which should be auto, cpu"),
        ("device: cpu", "devise: cpu", r":1: devise: unknown key 'devise'. Did you mean 'device'"),
        ("device: cpu", "seed: 1\nseed: 2", r":2: found duplicate key"),
        ("    shapes", "\tshapes", r":5: found character '\\t'"),
        ("shapes", "shape", r":5: experiments\[0\].shape: unknown key.*'shapes'"),
        ("gemm_fp8", "gemm_f8", r":4: .*unknown operation.*'gemm_fp8'"),
        ("N: 32", "N: 0", r":5: .*shapes.N: found 0, which should be greater than 0"),
        ("N: 32", "N: 1.5", r":5: .*found 1.5"),
        ("N: 32", "N: true", r":5: .*should be a number"),
        ("N: 32, ", "", r":5: .*also needs N"),
        ("N: 32", "Q: 32", r":5: .*unknown dimension 'Q'"),
        ("naive:", "nave:", r":7: .*unknown variant 'nave'.*'naive'"),
        ("block_size", "blocksize", r":7: .*unknown parameter of naive.*'block_size'"),
        ("[32, 64]", "[]", r":7: .*block_size: is empty"),
        ("[32, 64]", "-4", r":7: .*a whole number from 1 up"),
        ("block_size: [32, 64]", "nvcc_flags: -D$(id)", r":7: .*should be flags"),
        ("    variants", "    peers: [blas]\n    variants", r":6: .*unknown peer 'blas'"),
        ("    variants", "    modes: [cold]\n    variants", r":6: .*'serial'"),
        ("    variants", "    options: {scaling: odd}\n    variants", r":6: .*should be tensor"),
        ("64]}\n", "64]}\n" + GOOD.split("experiments:\n")[1], r":8: .*two experiments"),
    ],
)
def test_a_mistake_names_its_file_line_and_cause(plan, old, new, message):
    with pytest.raises(UserError, match=rf"config\.yaml{message}"):
        plan(GOOD.replace(old, new))


def test_a_missing_gpu_is_one_sentence(plan):
    with pytest.raises(UserError, match="`device: 99`"):
        plan(GOOD, device=99)


def test_planning_imports_no_cuda_and_no_pandas():
    code = "import sys, ridgepoint.plan.planner; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=PACKAGE.parent, text=True)
    assert "ridgepoint.plan.sweep" in loaded.split()
    assert not {"pandas", "pycuda", "cuda"} & set(loaded.split())

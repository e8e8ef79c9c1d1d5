import json
import subprocess
import sys

import jsonschema
import pytest
from ruamel.yaml import YAML

from ridgepoint.config.models import json_schema
from ridgepoint.errors import UserError
from ridgepoint.files import PACKAGE, project_root

GOOD = """\
device: cpu
experiments:
  - name: first
    operation: gemm_fp8
    shapes: {M: [1, 2], N: 32, K: 64}
    variants:
      naive: {block_size: [32, 64]}
"""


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
    (tmp_path / "other.yaml").write_text("")
    with pytest.raises(UserError, match=r"other\.yaml: is empty"):
        plan(GOOD, "other.yaml")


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
        ("N: 32", "N: -32", r":5: .*found -32, which should be greater than 0"),
        ("N: 32", "N: 32, n: 4", r":5: .*N is given twice"),
        ("N: 32", "N:32", r":5: 'N:32' needs a space after its colon"),
        ("N: 32", "N: [32, 14,336]", r":5: 14,336 could be .* 14336 or \[14, 336\]"),
        ("N: 32", "N: 14,336", r":5: 14,336 could be one size or several"),
        ("[32, 64]", "[512, 1,024]", r":7: a comma before 024"),
        ("[1, 2]", "[1, 2", r":5: .*"),
        ("{M: [1, 2], N: 32, K: 64}", "16x32", r":5: .*should be sizes as MxNxK"),
        ("{M: [1, 2], N: 32, K: 64}", "16x0x32", r":5: .*N: found '0'"),
        ("{M: [1, 2], N: 32, K: 64}", "[]", r":5: .*shapes: is empty"),
        ("{M: [1, 2], N: 32, K: 64}", "", r":5: .*shapes: is empty"),
        ("{M: [1, 2], N: 32, K: 64}", "none.csv", r":5: .*there is no file 'none.csv'"),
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


CLEAN = """\
device: cpu
timeout_s: 0.00001
experiments:
  - name: "7"
    operation: lora
    shapes: [{M: [16], N: [14336], K: [4096], R: [8]}]
    options: {alpha: 0.00001}
    modes: [serial]
    variants: {naive: [{block_m: [16], block_n: [1024]}]}
"""
SHAPES = "[{M: [16], N: [14336], K: [4096], R: [8]}]"


@pytest.mark.parametrize(
    "typed",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.00001", "1e-5"),
        CLEAN.replace("0.00001", "'1e-5'"),
        CLEAN.replace("14336", "14_336").replace("1024", "1_024"),
        CLEAN.replace("14336", "'14_336'").replace("1024", '"1024"').replace("16", "16.0"),
        CLEAN.replace("[", "").replace("]", "").replace('"7"', "7"),
        CLEAN.replace(SHAPES, "{r: 8, m: 16, n: 14336, k: 4096}"),
        CLEAN.replace(SHAPES, "16x14336x4096x8"),
        CLEAN.replace(SHAPES, "[16 × 14_336 X 4096 x 8]"),
        "layer: &layer {N: 14336, K: 4096}\n" + CLEAN.replace(SHAPES, "{<<: *layer, M: 16, R: 8}"),
        "x-rows: [&m 16]\n" + CLEAN.replace("[16]", "*m"),
    ],
)
def test_a_config_as_people_type_it_gives_the_same_run(plan, typed):
    found, clean = plan(typed), plan(CLEAN)
    assert found.experiments == clean.experiments and found.config["timeout_s"] == 0.00001


def test_lists_without_spaces_are_lists_where_they_can_be_nothing_else(plan):
    typed = GOOD.replace("[1, 2]", "[16,32,128]").replace("[32, 64]", "[128,256]")
    assert plan(typed).key == plan(typed.replace(",", ", ")).key


def test_a_misspelt_key_is_not_taken_for_a_place_to_keep_anchors(plan, write):
    other = write("other.yaml", GOOD.replace("experiments", "experiment").replace("{M", "&a {M"))
    with pytest.raises(UserError, match=r"other\.yaml:2: .*Did you mean 'experiments'"):
        plan(GOOD, other)


def test_a_date_is_a_label_and_aliases_cannot_blow_up(plan):
    assert plan("label: 2026-01-31\n" + GOOD).setting.label == "2026-01-31"
    levels = (f"x{i}: &x{i} [{f'*x{i - 1}, ' * 9}]\n" for i in range(1, 12))
    with pytest.raises(UserError, match="over 250,000 values"):
        plan("x0: &x0 1\n" + "".join(levels) + GOOD)


def test_the_schema_is_current_and_takes_what_the_pipeline_takes():
    schema = json.loads((project_root() / "docs/config.schema.json").read_text())
    assert schema == json_schema()
    editor, load = jsonschema.Draft202012Validator(schema), YAML(typ="safe").load
    for path in (project_root() / "config.yaml", *project_root().glob("examples/*.yaml")):
        editor.validate(load(path))
    assert editor.is_valid(load(GOOD.replace("{M: [1, 2], N: 32, K: 64}", "1x2x3")))
    for old, new in (("shapes", "shape"), ("N: 32", "N: {}"), ("    var", "    modes: x\n    var")):
        assert not editor.is_valid(load(GOOD.replace(old, new)))


def test_a_missing_gpu_is_one_sentence(plan):
    with pytest.raises(UserError, match="`device: 99`"):
        plan(GOOD, device=99)


def test_planning_imports_no_cuda_and_no_pandas():
    code = "import sys, ridgepoint.plan.planner; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=PACKAGE.parent, text=True)
    assert "ridgepoint.plan.sweep" in loaded.split()
    assert not {"pandas", "pycuda", "cuda"} & set(loaded.split())

"""However a kernel or a function reaches a file, an edit to that file is checked again."""

import os
from pathlib import Path

import pytest

from ridgepoint.files import kernels_root, read_json
from ridgepoint.runner.station import Station
from ridgepoint.store import reads
from support.lab import experiment
from support.scale import KERNEL, LAUNCH, OPERATION, scale

USES_TWO = KERNEL.replace("2 * x", "TWO * x")
FUNCTION = {"function": "code/peer.py:twice", "arrays": "plain", "on_cpu": True}


def status(cpu, planned, variant="mine"):
    """Of the user's candidate, after a run that measures only what has no result."""
    (check,) = cpu.plan(planned).experiments[0].checks
    for name in check.builds:
        cpu.compiled(name)
    cpu.cpu(0)
    if not cpu.store.result(check).exists():
        Station().measure(cpu.store, "checks", check.key, 60, "cpu")
    assert check.key in cpu.plan(planned).checks, "an unchanged run would measure it again"
    rows = read_json(cpu.store.result(check))["rows"]
    return next(row["status"] for row in rows if row["variant"] == variant)


def build_of(cpu, planned):
    return next(build.name for build in cpu.plan(planned).builds if build.source.startswith("./"))


def edit_unseen(path, old, new):
    """Keeps the file's size and time."""
    before = (path := Path(path)).stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("first_lines", "keys", "variables"),
    [
        ('\ufeff#include "their/tile.cuh"', {}, {}),
        ('#define CONFIG "their/tile.cuh"\n#include CONFIG', {}, {}),
        ("", {"nvcc_flags": "-include {}/their/tile.cuh"}, {}),
        ("#include <formats.cuh>", {"nvcc_flags": "-isystem {}/their"}, {}),
        ("#include <formats.cuh>", {"includes": "their"}, {}),
        ("#include <formats.cuh>", {}, {"CPATH": "their"}),
        ("#include <tile.cuh>", {}, {"NVCC_APPEND_FLAGS": "-I{}/their"}),
    ],
)
def test_a_header_is_what_the_compiler_reads(
    cpu, write, tmp_path, monkeypatch, first_lines, keys, variables
):
    write("their/tile.cuh", "#define TWO 2")
    write("their/formats.cuh", '#include "tile.cuh"')  # It hides ours.
    write("mine.cu", f"{first_lines}\n{USES_TWO}")
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(tmp_path))
    planned = scale(
        write, kernels={"mine": LAUNCH | {k: v.format(tmp_path) for k, v in keys.items()}}
    )
    right = cpu.compiled(build_of(cpu, planned))
    assert (cpu.result(right)["status"], cpu.result(right)["cpu_lacks"]) == ("ok", "")
    write("their/unused.cuh", "")
    assert build_of(cpu, planned) == right
    edit_unseen("their/tile.cuh", "2", "3")
    assert build_of(cpu, planned) != right
    edit_unseen("their/tile.cuh", "3", "2")
    assert build_of(cpu, planned) == right


def test_each_cause_of_a_compile_error_or_a_wrong_row_can_be_mended(cpu, write, tmp_path):
    write("real/src/mine.cu", f'#include "../a b#.h"\n{USES_TWO}')
    (tmp_path / "link").symlink_to("real/src")
    planned = scale(write, kernels={"mine": LAUNCH | {"source": "link/mine.cu", "includes": "inc"}})
    (tmp_path / "inc").mkdir()
    for name, text, expected in [
        ("unrelated.h", "", "compile_error"),
        ("real/a b#.h", '#include "two.h"', "compile_error"),
        ("inc/two.h", "#define TWO 2", "ok"),
        ("real/two.h", "#define TWO 3", "wrong"),  # It is found before the other.
    ]:
        write(name, text)
        assert status(cpu, planned) == expected


@pytest.mark.parametrize("variable", ["CUDA_HOME", "NVCC_PREPEND_FLAGS", "CPLUS_INCLUDE_PATH"])
def test_the_compilers_environment_is_in_the_key(cpu, write, monkeypatch, variable):
    planned = scale(write, kernels={"mine": LAUNCH | {"source": write("mine.cu", KERNEL)}})
    before = build_of(cpu, planned)
    monkeypatch.setenv(variable, "other")
    assert build_of(cpu, planned) != before


@pytest.mark.parametrize(
    ("file", "text", "body"),
    [
        ("code/assistant.py", "TWO = 2", "import math, assistant; two = assistant.TWO"),
        ("code/pack/inner.py", "TWO = 2", "from pack import inner; two = inner.TWO"),
        ("code/near.py", "TWO = 2", "from . import near; two = near.TWO"),
        ("two.txt", "2", "two = int(open('two.txt').read())"),
        ("two.c", "2", "import subprocess; two = int(subprocess.getoutput('g++ -E -P two.c'))"),
    ],
)
def test_a_function_depends_on_what_it_imports_opens_and_compiles(cpu, write, file, text, body):
    write(file, text)
    scratch = "open('log.txt', 'a').write('called'); open('log.txt').read()"
    write("code/peer.py", f"def twice(x, y):\n    {body}\n    {scratch}\n    y[:] = two * x")
    planned = scale(write, callables={"mine": FUNCTION})
    assert status(cpu, planned) == "ok"
    edit_unseen(file, "2", "3")
    assert status(cpu, planned) == "wrong"


def test_a_missing_module_a_new_version_and_a_declared_file_each_measure_again(
    cpu, write, monkeypatch, tmp_path
):
    write("code/peer.py", "import bought, assistant\ndef twice(x, y):\n    y[:] = 2 * x")
    write("code/deep/a.cuh", "")
    for name, text in {
        "bought.py": "",
        "bought-1.dist-info/top_level.txt": "bought",
        "bought-1.dist-info/METADATA": "Name: bought\nVersion: 1",
    }.items():
        write(f"site/{name}", text)
    monkeypatch.syspath_prepend(tmp_path / "site")
    reads._distributions.clear()
    planned = scale(write, callables={"mine": FUNCTION | {"depends_on": "code/**/*.cuh"}})
    assert status(cpu, planned) == "skipped"
    write("code/assistant.py", "")
    assert status(cpu, planned) == "ok"
    for name, text in {
        "site/bought-1.dist-info/METADATA": "Name: bought\nVersion: 2",
        "code/deep/a.cuh": "\n",
    }.items():
        before = cpu.plan(planned).checks.keys()
        write(name, text)
        assert cpu.plan(planned).checks.keys() != before


def test_an_operation_depends_on_the_package_that_holds_its_reference(cpu, write):
    planned = scale(write, kernels={"mine": LAUNCH | {"source": write("mine.cu", KERNEL)}})
    write(
        "scale/operation.py",
        "from .lib import reference" + OPERATION.replace("lambda x: 2 * x", "reference"),
    )
    write("scale/lib/__init__.py", "from .inner import reference")
    write("scale/lib/inner.py", "def reference(x): return 2 * x")
    assert status(cpu, planned) == "ok"
    edit_unseen("scale/lib/inner.py", "2", "3")
    assert status(cpu, planned) == "wrong"


def test_a_crash_on_extreme_values_only_flags_the_kernel(cpu, write):
    write("mine.cu", KERNEL.replace("y[i] =", "y[x[i] > 50 ? 1 << 20 : i] ="))
    planned = scale(write, kernels={"mine": LAUNCH})
    assert status(cpu, planned) == "ok"
    (check,) = cpu.plan(planned).experiments[0].checks
    (row,) = (row for row in read_json(cpu.store.result(check))["rows"] if row["kind"] != "floor")
    assert row["reason"].startswith("on large values (x times 100), crashed: ")


@pytest.mark.slow
def test_a_newly_fitted_heuristic_is_checked_again(cpu, write):
    planned = experiment((3, 64, 128), variants={"tma_wgmma": {"tile_n": 64}})
    assert status(cpu, planned, "tma_wgmma") == "ok"
    before = cpu.plan(planned).checks.keys()
    shipped = (kernels_root() / "gemm_pipeline/heuristic.json").read_text()
    fitted = Path(write(f"heuristics/{cpu.card.slug}.json", shipped))
    assert cpu.plan(planned).checks.keys() != before
    fitted.unlink()
    assert cpu.plan(planned).checks.keys() == before


@pytest.mark.parametrize(
    "read",
    [
        "np.memmap('data/two', 'u1')[0] - ord('0')",
        "int(pyarrow.OSFile('data/two').read())",
        "int(pyarrow.OSFile(os.path.abspath('../outside')).read())",
        "int(open('.hidden/two').read())",
        "int(subprocess.getoutput('cd data && cat two'))",
        "len(glob.glob('data/*'))",
        "len(pyarrow.fs.LocalFileSystem().get_file_info(pyarrow.fs.FileSelector('data')))",
        "2 + os.path.exists('data/three')",
        "int(os.getenv('THE_FACTOR', 2))",
    ],
)
def test_a_read_that_python_does_not_report_counts_too(cpu, write, monkeypatch, tmp_path, read):
    monkeypatch.chdir(tmp_path / Path(write("work/data/one", "")).parents[1])
    files = [write(name, "2") for name in ("work/data/two", "work/.hidden/two", "outside")]
    imports = "import glob, os, subprocess, numpy as np, pyarrow.fs"
    write("work/scale/operation.py", imports + OPERATION.replace("2 * x", f"({read}) * x"))
    write("work/code/peer.py", "def twice(x, y):\n    y[:] = 2 * x")
    planned = {"name": "a", "operation": "scale", "shapes": "4x10", "callables": {"mine": FUNCTION}}
    assert status(cpu, planned) == "ok"
    before = cpu.plan(planned).checks.keys()
    write("work/unrelated", "")
    assert cpu.plan(planned).checks.keys() == before
    for name in (*files, write("work/data/three", "")):
        edit_unseen(tmp_path / name, "2", "3")
    monkeypatch.setenv("THE_FACTOR", "3")
    assert status(cpu, planned) == "wrong"

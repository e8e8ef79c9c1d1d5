"""The seams of the GEMM pipeline."""

import re

import pytest

from ridgepoint.catalog.loading import load_operation
from support.lab import experiment
from support.mutants import mutant
from support.scale import outcomes

TWICE = """struct Twice {
  __device__ explicit Twice(const Arguments&) {}
  template <int Count, typename Position>
  __device__ void operator()(float (&acc)[Count], Position position) const {
    for (int i = 0; i < Count; ++i) acc[i] *= position(i).m == 130 && position(i).n >= 16 ? 2 : 1;
  }
};
struct BatchedOperands"""


@pytest.mark.parametrize(
    ("name", "sweep", "tiles"),
    [
        ("gemm", {"tile_m": 128, "tile_n": [64, 256]}, {"128x64", "128x256"}),
        ("gemm_fp8", [{"tile_m": 16}, {"tile_n": 160}], {"m16", "128x160"}),
        ("lora", {"tile_m": 32}, {"m32"}),
        ("lora", {"tile_n": 256}, {"m16", "m32", "m64", "128x256"}),
        ("gemm", {"stages": 3}, {"m16", "m32", "m64", "128x64", "128x128", "128x192", "128x256"}),
    ],
)
def test_one_build_holds_the_tiles_that_a_sweep_can_choose(cpu, name, sweep, tiles):
    operation = load_operation(name)
    variant = next(v.name for v in operation.variants if "wgmma" in v.name)
    run = cpu.plan(experiment(operation.edge_shapes[0], operation, variants={variant: sweep}))
    (build,) = (build for build in run.builds if "wgmma" in build.source)
    assert set(re.findall(r"wgmma_(\w+)", "".join(build.instances))) == tiles


@pytest.mark.parametrize(
    "tiling", [{"tile_m": 16, "splits": 2}, {"tile_m": 128, "tile_n": 64, "blocks": 1}]
)
def test_an_epilogue_is_one_struct_and_sees_each_elements_position(lab, write, tiling):
    edits = ("struct BatchedOperands", TWICE), ("Epilogue = NoEpilogue", "Epilogue = Twice")
    write("mine.cu", mutant("gemm/tma_wgmma.cu", *edits))
    keys = {
        "kernels": {"mine": {"source": "mine.cu", "like": "tma_wgmma"}},
        "variants": {"mine": tiling},
    }
    found = outcomes(lab.rows_of(experiment((260, 24, 128, 1), load_operation("gemm"), **keys)))
    assert found["mine"].endswith("they fill the last 8 columns of row 130")

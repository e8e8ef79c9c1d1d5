"""Typed arguments, host launchers, prepared constants, constant memory and cooperative launches."""

import pytest

import ridgepoint
from ridgepoint.errors import CannotBeCalled
from ridgepoint.measure.timing import rotation
from ridgepoint.spec.arguments import Pointer
from ridgepoint.spec.expression import evaluate
from support.lab import experiment
from support.scale import outcomes, scale
from support.stand_in import race_rows

pytestmark = pytest.mark.slow

OPERATION = """
from ridgepoint.api import Array, Operation
OPERATION = Operation(
    dimensions=["M", "N"],
    operands={
        "x": Array(shape="M, N"),
        "w": Array(shape="N", role="constant"),
        "order": Array(shape="M", dtype="i64", below="M"),
        "y": Array(shape="M, N", role="output"),
    },
    reference=lambda x, w, order: x[order] * w,
    edge_shapes=[(3, 5)],
)
"""
SOURCE = """
#include <cooperative_groups.h>
#include <cuda_fp16.h>
#include <stdexcept>
#define OPERANDS const float* __restrict__ x, const float* w, const long* order, float* y
#define PRODUCT(W) y[blockIdx.x * blockDim.x + threadIdx.x] = \\
  x[order[blockIdx.x] * blockDim.x + threadIdx.x] * W
__constant__ float held[64];

__global__ void plain(OPERANDS) { PRODUCT(w[threadIdx.x]); }
extern "C" __global__ void scalars(OPERANDS, bool yes, __half half, size_t large, float two,
                                   double tenth, unsigned char byte, const int* null,
                                   unsigned all) {
  if (!yes || float(half) != 0.5f || large != 1ull << 40 || two != 2) return;
  if (tenth == 0.1 && byte == 200 && !null && !~all) PRODUCT(w[threadIdx.x]);
}
__global__ void narrow(const float* x, const float* w, const int* order, float* y) {
  PRODUCT(w[threadIdx.x]);
}
__global__ void from_constant(const float* x, const long* order, float* y) {
  PRODUCT(held[threadIdx.x]);
}
__global__ void reverse(const float* w, float* packed) {
  packed[blockDim.x - 1 - threadIdx.x] = w[threadIdx.x];
}
__global__ void from_packed(OPERANDS) { PRODUCT(w[blockDim.x - 1 - threadIdx.x]); }
__global__ void together(OPERANDS, float* staged) {
  const auto grid = cooperative_groups::this_grid();
  staged[grid.thread_rank()] = x[grid.thread_rank()];
  grid.sync();
  x = staged;
  PRODUCT(w[threadIdx.x]);
}
template <int N>
__global__ void fixed(OPERANDS) {
  static_assert(N % 2 == 0);
  PRODUCT(w[threadIdx.x % N]);
}

cudaError_t launch(OPERANDS, int m, size_t n, cudaStream_t stream) {
  dim3 gridDim(m), blockDim(n);
  plain<<<gridDim, blockDim, 0, stream>>>(x, w, order, y);
  return cudaGetLastError();
}
const char* refuses(int m, cudaStream_t) { return m < 100 ? "too few rows" : nullptr; }
int fails(cudaStream_t) { return 7; }
void throws(cudaStream_t) { throw std::runtime_error("no plan"); }
"""
ALL = "x, w, order, y"
LAUNCH = {"source": "k.cu", "grid": "M", "block": "N", "arguments": ALL}
CONSTANT = LAUNCH | {"kernel": "from_constant", "arguments": "x, order, y"}
KERNELS = {
    "scalars": LAUNCH
    | {"kernel": "scalars", "arguments": f"{ALL}, true, 0.5, 1 << 40, 2, 0.1, 200, 0, -1"},
    "constant": CONSTANT | {"constant_memory": {"held": "w"}},
    "packed": LAUNCH
    | {
        "kernel": "from_packed",
        "arguments": "x, packed, order, y",
        "workspace": {"packed": {"shape": "N", "role": "constant"}},
        "prepare": {"kernel": "reverse", "grid": 1, "block": "N", "arguments": "w, packed"},
    },
    "together": LAUNCH
    | {
        "kernel": "together",
        "cooperative": True,
        "arguments": f"{ALL}, staged",
        "workspace": {"staged": {"shape": "M, N"}},
    },
    "launcher": {"source": "k.cu", "launcher": "launch"},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One folder for all tests, so that they share their builds."""
    (folder := tmp_path_factory.mktemp("kernels")).joinpath("op").mkdir()
    (folder / "op/operation.py").write_text(OPERATION)
    (folder / "k.cu").write_text(SOURCE)
    return folder


@pytest.fixture
def planned(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda shapes="12x10", **kernels: {
        "name": "a",
        "operation": "op",
        "shapes": shapes,
        "kernels": kernels,
    }


def test_each_way_to_launch_is_right(lab, planned):
    rows = lab.rows_of(planned(**KERNELS))
    assert outcomes(rows) == dict.fromkeys(KERNELS, "ok: ")
    assert {row["variant"] for row in rows if row["prepared"]} == {"constant", "packed"}
    built = lab.result(next(row["build"] for row in rows if row["variant"] == "launcher"))
    assert built["kernels"]["scalars"]["registers"] > 0 and "plain" in built["names"].values()
    assert not any("ridgepoint" in symbol for symbol in built["kernels"])


def test_each_is_still_right_after_a_race_over_copies(cpu, planned, monkeypatch):
    monkeypatch.setattr(rotation, "MOST_COPIES", 2)
    rows = race_rows(cpu, planned(**KERNELS), KERNELS, ["serial"])
    assert outcomes(rows) == dict.fromkeys(KERNELS, "ok: ")


def test_a_failure_names_its_likely_cause(lab, planned):
    found = outcomes(lab.rows_of(planned(narrow=LAUNCH | {"kernel": "narrow"}, unfilled=CONSTANT)))
    assert found["narrow"].startswith(
        "wrong: argument 3, order, is i64, but narrow takes int const*"
    )
    assert found["unfilled"].startswith("wrong: w is in neither `arguments` nor `constant_memory`")


def test_a_grid_barrier_needs_a_cooperative_launch(cpu, planned):
    with pytest.raises(Exception, match="needs `cooperative: true`"):
        cpu.rows_of(planned(apart=KERNELS["together"] | {"cooperative": False}))


def test_a_launcher_may_refuse_and_its_failures_are_named(lab, planned):
    def rows(first):
        launches = {"refuses": "M, stream", "fails": "stream", "throws": "stream"}
        steps = [{"launcher": name, "arguments": text} for name, text in launches.items()]
        steps[0]["arguments"] = f"{first}, stream"
        kernel = {"source": "k.cu", **steps[0], "then": steps[1:]}
        return lab.rows_of(planned(mine=kernel))

    assert outcomes(rows(1)) == {"mine": "skipped: refuses refuses it: too few rows"}
    with pytest.raises(Exception, match="fails: returned 7"):
        rows(100)
    with pytest.raises(Exception, match="throws: threw: no plan"):
        lab.rows_of(planned(mine={"source": "k.cu", "launcher": "throws", "arguments": "stream"}))


def test_a_dimension_in_a_template_gets_a_build_for_each_size_and_edges_of_its_own(cpu, planned):
    kernel = LAUNCH | {"kernel": "fixed<N>", "requires": "N != 7"}
    sweep = planned(["4x10", "6x10", "4x12", "4x7"], mine=kernel)
    mine = [b.templates for b in cpu.plan(sweep).builds if b.source == "./k.cu"]
    assert sorted(mine) == [("fixed<10>",), ("fixed<12>",)]
    rows = cpu.rows_of(planned(mine=kernel), edge=True)
    assert [(row["shape"], row["status"]) for row in rows] == [({"M": 3, "N": 10}, "ok")]


@pytest.mark.parametrize(
    ("header", "advice"),
    [
        ("cusolverSp_LOWLEVEL_missing.h", "pip install nvidia-cusolver"),
        ("mine/absent.h", "`includes`"),
    ],
)
def test_a_missing_header_says_where_to_get_it(cpu, write, header, advice):
    write("k.cu", f"#include <cublas_v2.h>\n#include <{header}>")
    (row,) = cpu.rows_of(experiment(kernels={"mine": LAUNCH | {"arguments": "y"}}))
    assert row["status"] == "compile_error" and header in row["reason"] and advice in row["reason"]


SGEMM = """
__global__ void sgemm(int m, int n, int k, float alpha, const float* a, const float* b,
                      float beta, float* c) {
  float sum = 0;
  for (int i = 0; i < k; ++i) sum += ROUNDED(a[blockIdx.x * k + i]) * b[i * n + threadIdx.x];
  c[blockIdx.x * n + threadIdx.x] = alpha * sum + beta * c[blockIdx.x * n + threadIdx.x];
}
"""


def test_an_sgemm_needs_no_operation_of_its_own_and_tf32_does_not_pass_for_it(lab, write):
    rounding = "(TF32 ? __uint_as_float(__float_as_uint(x) + 0x1000 & ~0x1FFF) : x)"
    write("k.cu", f"#define ROUNDED(x) {rounding}\n{SGEMM}")
    kernel = LAUNCH | {
        "arguments": "M, N, K, 1, x, w, 0, y",
        "zero": "y",
        "macros": {"TF32": [0, 1]},
    }
    keys = {
        "operation": "gemm",
        "options": {"dtype": "fp32", "layout": "nn"},
        "shapes": "8x32x2048",
    }
    rows = lab.rows_of({"name": "a", "kernels": {"mine": kernel}} | keys)
    assert {row["params"]["TF32"]: row["status"] for row in rows} == {0: "ok", 1: "wrong"}


WITH_FUNCTIONS = """
template <class T> __device__ T doubled(const T& v) { return 2 * v; }
__device__ float halved(const float& v) { return v / 2; }
template <class T, T (*F)(const T&)>
__global__ void apply(const T* x, T* y, int n) {
  y[blockIdx.x * n + threadIdx.x] = F(x[blockIdx.x * n + threadIdx.x]);
}
void both(const float* x, float* y) {
  apply<float, doubled<float>><<<1, 1>>>(x, y, 1);
  apply<float, halved><<<1, 1>>>(x, y, 1);
}
"""


def test_a_function_as_a_template_argument_is_named_as_in_the_source(lab, write):
    write("k.cu", WITH_FUNCTIONS)
    kernels = {
        name: LAUNCH | {"kernel": f"apply<float, {function}>", "arguments": "x, y, N"}
        for name, function in {"doubles": "doubled<float>", "halves": "&halved"}.items()
    }
    found = outcomes(lab.rows_of(scale(write, kernels=kernels)))
    assert found["doubles"] == "ok: " and found["halves"].startswith("wrong: ")


def test_no_variants_leaves_those_that_the_experiment_declares(cpu, write):
    write("k.cu", f"#define ROUNDED(x) x\n{SGEMM}")
    kernels = {"mine": LAUNCH | {"arguments": "M, N, K, 1, x, w, 0, y"}}
    keys = {"operation": "gemm", "shapes": "8x32x32", "variants": [], "peers": []}
    run = cpu.plan({"name": "a", "kernels": kernels} | keys)
    (check,) = run.experiments[0].checks
    assert {c.variant for c in check.candidates if "floor" not in c.variant} == {"mine"}


DEFAULT_STREAM = """
__global__ void twice(const float* x, float* y, int n) {
  const int i = blockIdx.x * 64 + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}
void without(const float* x, float* y, int n) { twice<<<(n + 63) / 64, 64>>>(x, y, n); }
void ignores(const float* x, float* y, int n, cudaStream_t) { without(x, y, n); }
void uses(const float* x, float* y, int n, cudaStream_t s) {
  twice<<<(n + 63) / 64, 64, 0, s>>>(x, y, n);
}
cudaError_t waits(const float* x, float* y, int n) {
  if (const cudaError_t error = cudaMemset(y, 0, 4)) return error;
  without(x, y, n);
  return cudaDeviceSynchronize();
}
void output_first(float* y, const float* __restrict__ x, size_t n) { without(x, y, n); }
void sizes_first(cudaStream_t s, int n, const float* x, float* y) { uses(x, y, n, s); }
void opaque(const void* x, void* y, int n, void* s) {
  uses((const float*)x, (float*)y, n, (cudaStream_t)s);
}
void by_a_factor(const float* x, float* y, float factor) {}
void one_more(const float* x, float* y, int n, int block_size) { without(x, y, n); }
"""


@pytest.fixture
def launchers(write):
    write("twice.cu", DEFAULT_STREAM)
    write(
        "twice/operation.py",
        "from ridgepoint.api import Array, Operation\n"
        "OPERATION = Operation(dimensions=['N'], reference=lambda x: 2 * x,\n"
        "    operands={'x': Array(shape='N'), 'y': Array(shape='N', role='output')})",
    )
    kernels = {
        name: {"source": "twice.cu", "launcher": name} for name in ("without", "ignores", "waits")
    }
    kernels["uses"] = {"source": "twice.cu", "launcher": "uses", "arguments": "x, y, N"}
    return {"name": "a", "operation": "./twice", "shapes": {"N": 200}, "kernels": kernels}


def test_a_launcher_may_use_the_default_stream(lab, launchers):
    right = dict.fromkeys(launchers["kernels"], "ok: ")
    assert outcomes(lab.rows_of(launchers)) == right
    if lab.card.is_cpu:
        assert outcomes(race_rows(lab, launchers, right, ["serial"])) == right


def test_arguments_that_are_not_listed_follow_from_the_types_of_the_parameters(cpu, launchers):
    names = ("output_first", "sizes_first", "opaque")
    kernels = {name: {"source": "twice.cu", "launcher": name} for name in names}
    kernels["kernel"] = {"source": "twice.cu", "grid": "ceil_div(N, 64)", "block": 64}
    assert outcomes(cpu.rows_of(launchers | {"kernels": kernels})) == dict.fromkeys(kernels, "ok: ")

    for name in ("one_more", "by_a_factor"):
        said = rf"{name} takes . arguments \(.*\), where the operation has x, y, N. List its"
        with pytest.raises(CannotBeCalled, match=said):
            cpu.rows_of(launchers | {"kernels": {"k": {"source": "twice.cu", "launcher": name}}})


@pytest.mark.gpu
def test_work_on_the_default_stream_is_in_the_timed_graph(launchers):
    planned = launchers | {"shapes": {"N": 1 << 24}, "modes": "serial"}
    rows = ridgepoint.run({"experiments": [planned], "budget_s": 0.5}).timings.query(
        "kind == 'own'"
    )
    assert list(rows["status"]) == ["ok"] * 4
    assert rows["time_us"].min() > 0.5 * rows["time_us"].max()


BOX = """
#include <ptx/bulk_copy.cuh>
#include <ptx/mbarrier.cuh>
// x as 2x3x4x5x8. Each block doubles one 2x1x4x1x8 box of it.
__global__ void twice(const __grid_constant__ ptx::TensorMap map, float* y) {
  __shared__ alignas(128) float box[64];
  __shared__ uint64_t full;
  if (threadIdx.x == 0) {
    ptx::mbarrier_init(&full, 1), ptx::fence_mbarrier_init();
    ptx::mbarrier_arrive_expecting(&full, sizeof box);
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {0, %2, 0, %3, 0}], [%4];" ::"r"(unsigned(__cvta_generic_to_shared(box))),
        "l"(&map), "r"(blockIdx.x), "r"(blockIdx.y), "r"(unsigned(__cvta_generic_to_shared(&full)))
        : "memory");
  }
  __syncthreads();
  ptx::mbarrier_wait(&full, 0);
  const int i = threadIdx.x;
  y[(((i / 32 * 3 + blockIdx.y) * 4 + i / 8 % 4) * 5 + blockIdx.x) * 8 + i % 8] = 2 * box[i];
}
"""


@pytest.mark.gpu
def test_a_tensor_map_may_have_five_dimensions(gpu, write):
    write("mine.cu", BOX)
    arguments = "tensor_map(x, (2, 3, 4, 5, 8), (2, 1, 4, 1, 8), 0), y"
    mine = {"source": "mine.cu", "grid": "5, 3", "block": 64, "arguments": arguments}
    assert (
        outcomes(gpu.rows_of(scale(write, shapes="24x40", kernels={"mine": mine})))["mine"]
        == "ok: "
    )


@pytest.mark.parametrize(
    "given", ["(2, 20), 8", "(2, 20), (1, 2, 4)", "(1, 1, 1, 1, 2, 20), (1, 1, 1, 1, 1, 4)"]
)
def test_a_tensor_map_needs_a_box_of_its_own_rank(given):
    with pytest.raises(ValueError, match="2 to 5 sizes"):
        evaluate(f"tensor_map(x, {given})", {"x": Pointer("x")})

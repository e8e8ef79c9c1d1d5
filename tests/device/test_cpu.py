"""The executor by itself, on kernels of a few lines."""

from contextlib import closing

import numpy as np
import pytest

from ridgepoint.device.base import DeviceFault
from ridgepoint.errors import Unsupported
from ridgepoint.spec.arguments import Pointer
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.launch import Launch, Program

PRELUDE = """
#include <ptx/bulk_copy.cuh>
#include <ptx/dependent_launch.cuh>
#include <ptx/mbarrier.cuh>
#define KERNEL(NAME) extern "C" __global__ void NAME(float* in, float* out)
"""
KERNELS = """
KERNEL(reduces) {
  __shared__ float sums[2];
  float value = in[threadIdx.x] + blockIdx.x;
  for (int by = 16; by > 0; by /= 2) value += __shfl_down_sync(~0u, value, by);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = value;
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(out, sums[0] + sums[1]);
}
KERNEL(races) { if (threadIdx.x < 8) *(volatile float*)out += 1; }
KERNEL(takes_tickets) { if (threadIdx.x == 0) out[1 + int(atomicAdd(out, 1))] = blockIdx.x; }
KERNEL(reads_fresh_shared) {
  __shared__ float fixed[64];
  out[0] = fixed[63 - threadIdx.x];
  out[1] = *(float*)ptx::dynamic_shared();
  __syncthreads();
  *(volatile float*)(fixed + threadIdx.x) = 1;
}
KERNEL(copies) {
  auto* shared = (float*)ptx::dynamic_shared();
  auto* barrier = (uint64_t*)(shared + 4);
  if (threadIdx.x) return;
  shared[1] = 7;
  ptx::mbarrier_init(barrier, 1);
  ptx::mbarrier_arrive_expecting(barrier, 16);
  ptx::load_bulk(shared, in, 16, barrier, 0);
  out[0] = shared[1];
  ptx::mbarrier_wait(barrier, 0);
  out[1] = shared[1];
}
KERNEL(hands_over) {
  if (blockIdx.x == 1 && threadIdx.x == 0) atomicExch(out, 5);
  if (blockIdx.x == 0 && threadIdx.x == 0) { while (!*(volatile float*)out) {} out[1] = *out; }
}
KERNEL(reads_past) { out[0] = in[threadIdx.x + 1]; }
KERNEL(writes_before) { out[int(threadIdx.x) - 1] = 0; }
KERNEL(writes_input) { in[3] = 0; }
KERNEL(overruns_shared) { ptx::dynamic_shared()[threadIdx.x + 1] = 0; }
KERNEL(misaligns) { *(float4*)out = *(float4*)(in + 1 + threadIdx.x / 64); }
KERNEL(traps) { __trap(); }
KERNEL(splits_barrier) { if (threadIdx.x < 32) __syncthreads(); else ptx::named_barrier<1>(64); }
KERNEL(spins) { if (threadIdx.x == 5) while (!*(volatile float*)(out + 2)) {} }
KERNEL(hasty) { if (threadIdx.x) ptx::wait_for_previous_kernel(); else out[0] = in[0]; }
extern "C" __global__ void wants_more(float* in, float* out, int n) {}
"""
OPERANDS = (Buffer("in", (64,), "fp32", Role.INPUT), Buffer("out", (64,), "fp32", Role.OUTPUT))


def run(cpu, kernel, blocks=1, seed=0, source=KERNELS):
    arguments = (Pointer("in"), Pointer("out"))
    launch = Launch(kernel, (blocks,), (64,), arguments, 64, chainable=kernel == "hasty")
    with closing(cpu.bench(OPERANDS, device=cpu.cpu(seed))) as bench:
        views = bench.views(Program(()), None)
        cpu.upload(views["in"], np.arange(64, dtype=np.float32))
        cpu.upload(views["out"], np.zeros(64, np.float32))
        bench.call(Program((launch,)), cpu.build_text(PRELUDE + source), chained=True)()
        return bench.read(views["out"])


@pytest.mark.parametrize("seed", range(3))
def test_shuffles_barriers_atomics_and_each_block_its_own_shared_memory(cpu, seed):
    assert run(cpu, "reduces", 9, seed)[0] == 9 * sum(range(64)) + 64 * sum(range(9))


def test_the_order_of_blocks_follows_the_seed(cpu):
    first, again, other = (list(run(cpu, "takes_tickets", 20, seed)[1:21]) for seed in (0, 0, 1))
    assert first == again != other and sorted(first) == sorted(other) == list(range(20))


def test_an_update_that_is_not_atomic_gets_lost(cpu):
    assert run(cpu, "races", 40)[0] < 8 * 40


def test_shared_memory_starts_poisoned_in_every_block(cpu):
    assert np.isnan(run(cpu, "reads_fresh_shared", 9)[:2]).all()


def test_a_copy_poisons_until_it_is_waited_for(cpu):
    before, after = run(cpu, "copies")[:2]
    assert np.isnan(before) and after == 1


@pytest.mark.parametrize("seed", range(3))
def test_resident_blocks_can_wait_for_each_other(cpu, seed):
    assert run(cpu, "hands_over", 2, seed)[1] == 5


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("reads_past", r"thread 63 reads 4 bytes out of bounds, at byte 256 of in \(256 bytes\)"),
        ("writes_before", "thread 0 writes 4 bytes out of bounds, at byte -4 of out"),
        ("writes_input", "writes to an input, at byte 12 of in"),
        ("overruns_shared", "at byte 64 of dynamic shared memory"),
        ("misaligns", "misaligned access at byte 4 of in"),
        ("traps", "trapped"),
        ("splits_barrier", r"deadlock.*0-31 wait for __syncthreads \(32 of 64\).*32-63.*barrier 1"),
        ("spins", "deadlock.*thread 5 waits for a change at byte 8 of out"),
        ("hasty", "thread 0 reads in before waiting for the previous kernel"),
        ("wants_more", r"takes arguments of \[8, 8, .*\] bytes, not \[8, 8\]"),
        ("absent", "no kernel named absent"),
    ],
)
def test_a_fault_says_who_did_what_and_the_executor_lives_on(cpu, kernel, message):
    with pytest.raises(DeviceFault, match=message):
        run(cpu, kernel)
    assert run(cpu, "reduces")[0] == sum(range(64))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ('asm volatile("membar.gl;");', "lacks inline PTX"),
        (
            "*out = __activemask();",
            r"lacks what \w+\.cu:\d+ needs: .__activemask. was not declared",
        ),
    ],
)
def test_what_the_executor_lacks_is_skipped_with_the_reason(cpu, body, reason):
    with pytest.raises(Unsupported, match=reason):
        run(cpu, "exotic", source=f"KERNEL(exotic) {{ {body} }}")


def test_two_builds_of_one_template_keep_their_own_shared_memory(cpu):
    source = """
    template <int N> __device__ inline float staged(float value) {
      __shared__ float held[N];
      held[threadIdx.x] = value;
      __syncthreads();
      return held[N - 1 - threadIdx.x];
    }
    extern "C" __global__ void reverse(float* out) {
      out[threadIdx.x] = staged<2>(FIRST + threadIdx.x);
    }
    """
    program = Program((Launch("reverse", (1,), (2,), (Pointer("out"),)),))
    with closing(cpu.bench([Buffer("out", (2,), "fp32", Role.OUTPUT)])) as bench:
        for first in (1, 5):
            bench.call(program, cpu.build_text(source, defines={"FIRST": first}))()
            assert bench.read(bench.operands["out"].view(0)).tolist() == [first + 1, first]

"""Stands in for the libraries in a peer's program, so that its glue can be checked on the CPU."""

from contextlib import closing
from dataclasses import replace

from ridgepoint.measure.checking.judge import Judge
from ridgepoint.spec.launch import Matmul
from ridgepoint.store.jobs import Candidate
from ridgepoint_kernels.common.pytorch import torch_step


def in_pytorch(step):
    """cuBLASLt, as its manual defines the scales and the addend."""

    def multiply(x, w, x_scale, w_scale, addend, y):
        if step.scaling == "block":
            x_scale = x_scale.T.repeat_interleave(128, 1)[: len(x)]
            w_scale = w_scale.repeat_interleave(128, 0).repeat_interleave(128, 1)[:, : w.shape[1]]
        else:
            count = None if step.scaling == "row" else 1
            x_scale, w_scale = x_scale.view(-1, 1)[:count], w_scale[:count, None]
        product = (x.float() * x_scale) @ (w.float() * w_scale).T
        y.copy_(product if addend is None else product + addend)

    return torch_step("", multiply, step.x, step.w, step.x_scale, step.w_scale, step.addend, step.y)


def as_deepgemm(x, w, w_scale, y):
    return Matmul(x, w, y, "", f"{x}_scale", w_scale, scaling="block")


def assert_right(cpu, operation, case, program, build):
    steps = tuple(in_pytorch(s) if isinstance(s, Matmul) else s for s in program.steps)
    program = replace(program, steps=steps)
    for trial in (trial for trial in operation.trials(case) if trial.for_peers):
        with closing(cpu.bench(operation.buffers(case))) as bench:
            judge = Judge(bench, operation, case, None, 0, trial)
            bench.reset(program, build)
            bench.call(program, build)()
            assert judge.verdict(Candidate("", "peer", {}, "", build), program).reason == ""

"""Builds and runs kernels inside the test's own process."""

import ctypes
import hashlib
from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace

import numpy as np

from ridgepoint import job
from ridgepoint.build import toolchain
from ridgepoint.device.cpu import Cpu
from ridgepoint.files import read_json, write_json
from ridgepoint.measure.bench import Bench
from ridgepoint.measure.check import run_check
from ridgepoint.measure.worker import Progress
from ridgepoint.plan.config import Layer, validate
from ridgepoint.plan.floor import all_variants
from ridgepoint.plan.jobs import plain
from ridgepoint.plan.keys import source_key
from ridgepoint.plan.operation import Case, load_operation, macros
from ridgepoint.plan.planner import plan_run
from ridgepoint.plan.store import Store
from ridgepoint.plan.sweep import parameter_sets

GEMM = load_operation("gemm_fp8")


def gemm_case(m, n, k, **options):
    defaults = {name: option.default for name, option in GEMM.options.items()}
    return Case({"M": m, "N": n, "K": k}, defaults | options)


def gemm_macros(case):
    return macros(GEMM.options, case.options)


def experiment(shape=(16, 64, 128), **keys):
    shapes = dict(zip("MNK", shape, strict=True))
    return {"name": "test", "operation": "gemm_fp8", "shapes": shapes} | keys


def unsupervised():
    return Progress(SimpleNamespace(send=lambda message: None), {})


class Lab:
    def __init__(self, card, root):
        self.card, self.store = card, Store(root)
        self._base = self.plan(experiment(variants=["naive"]))
        self.setting = self._base.setting

    def plan(self, *experiments, **keys):
        config = validate([Layer("test", {"experiments": list(experiments), **keys})])
        run = plan_run(config, self.card, {"nvcc": toolchain.nvcc()[1]})
        self.store.describe(run)
        return run

    def compiled(self, name):
        if not self.store.build(name).exists():
            job.compile_build(self.store.root, name)
        return name

    def build(self, source, **keys):
        """`source` is a path within kernels/, or an absolute one."""
        build = replace(self._base.builds[0], source=source, source_key=source_key(source), **keys)
        write_json(self.store.job(build.name), plain(build))
        return self.compiled(build.name)

    def build_text(self, text, **keys):
        path = self.store.root / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.cu"
        path.write_text(text)
        return self.build(str(path), **keys)

    def result(self, build):
        return read_json(self.store.build(build))

    def cpu(self, seed):
        if not self.store.build(self.setting.executor, "so").exists():
            job.compile_executor(self.store.root, self.setting.executor)
        return Cpu(self.card, self.store, self.setting.executor, seed)

    @cached_property
    def device(self):
        if self.card.is_cpu:
            return self.cpu(0)
        from ridgepoint.device.gpu import Gpu

        return Gpu(self.card, self.store, 0)

    def bench(self, operands, copies=1, device=None):
        tools = self.compiled(self.setting.tools["operands"])
        return Bench(device or self.device, tools, operands, copies)

    def upload(self, view, array):
        data = np.ascontiguousarray(array).view(np.uint8)
        assert data.nbytes == view.buffer.nbytes
        if self.card.is_cpu:
            ctypes.memmove(view.address, data.ctypes.data, data.nbytes)
        else:
            import pycuda.driver

            self.device.synchronize()
            pycuda.driver.memcpy_htod(view.address, data)

    def program(self, variant_name, case, **params):
        """A variant of gemm_fp8, and its build."""
        variant = all_variants(GEMM)[variant_name]
        (chosen,) = parameter_sets(replace(variant, sweep=(params,)))
        defines = macros(variant.parameters, chosen) | gemm_macros(case)
        build = variant.source and self.build(variant.source, defines=defines)
        return variant.program(case, chosen, self.card), build

    def check(self, check, device=None):
        """The rows of a planned check."""
        for name in check.builds:
            self.compiled(name)
        progress = unsupervised()
        run_check(check, device or self.device, self.store, progress)
        return list(progress.settled.values())

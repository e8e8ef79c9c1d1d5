"""Builds and runs kernels inside the test's own process."""

import hashlib
import re
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from unittest.mock import patch

import numpy as np
from filelock import FileLock
from hypothesis import strategies as st

from ridgepoint.build import cubin, job, toolchain
from ridgepoint.build.sass import disassemble
from ridgepoint.catalog.floors import all_variants
from ridgepoint.catalog.loading import load_operation, operation_of
from ridgepoint.config.layers import Layer
from ridgepoint.config.models import validate
from ridgepoint.device.cpu import Cpu
from ridgepoint.files import read_json, write_json, write_text
from ridgepoint.measure.bench import Bench, as_bytes
from ridgepoint.measure.checking.check import run_check
from ridgepoint.measure.checking.judge import HOST_FLOPS, Judge
from ridgepoint.measure.worker import Progress
from ridgepoint.plan.planner import plan_run
from ridgepoint.plan.space import parameter_sets
from ridgepoint.spec.buffers import REAL
from ridgepoint.spec.launch import Program
from ridgepoint.spec.parameters import macros
from ridgepoint.store.jobs import Build, Candidate, plain
from ridgepoint.store.keys import source_key
from ridgepoint.store.layout import Store

GEMM = load_operation("gemm_fp8")
RIGHT = {("ok", "")}
# With no exact trial, bf16's bound alone can be over a per cent.
WEAK = {("ok", "the check would pass an error of 1% in most elements of y")}


def gemm_case(m, n, k, **options):
    return GEMM.case(m, n, k, **options)


def gemm_macros(case):
    return macros(GEMM.options, case.options)


def instances(variant, **params):
    return tuple(sorted(variant.instances(variant.defaults | params)))


def instances_for(variant, params):
    """All tiles that it would choose from, with any opt-ins of these parameters."""
    opt_ins = {n: params[n] for n in ("accumulation", "store", "consumers") if n in params}
    return tuple(sorted({*instances(variant, **opt_ins), *instances(variant, **params)}))


def experiment(shape=(16, 64, 128), operation=GEMM, **keys):
    shapes = dict(zip(operation.dimensions, shape, strict=True))
    return {"name": "test", "operation": operation.name, "shapes": shapes} | keys


def around(*boundaries, step=1):
    values = {value + step * d for value in boundaries for d in (-1, 0, 1)}
    return st.sampled_from(sorted(value for value in values if value > 0))


def choices(**values):
    return st.fixed_dictionaries({name: st.sampled_from(each) for name, each in values.items()})


def unsupervised():
    return Progress(lambda message: None, {})


class Lab:
    def __init__(self, card, root):
        self.card, self.store = card, Store(root)
        self._base = self.plan(experiment(variants=["naive"]))
        self.setting = self._base.setting

    def plan(self, *experiments, **keys):
        config = validate([Layer("test", {"experiments": list(experiments), **keys})])
        run = plan_run(config, self.card, toolchain.versions(), self.store)
        self.store.describe(run)
        return run

    def compiled(self, name):
        with FileLock(self.store.root / f"{name}.lock"):  # The test processes share their builds.
            if not self.store.build(name).exists():
                with patch.object(job, "compile_cubin", self._compile_cubin):
                    job.compile_build(self.store.root, name)
        return name

    def _compile_cubin(self, build, store):
        """The CPU runs no cubin, and the GEMMs' tiles take three times as long optimised."""
        if self.card.is_cpu and build.instances:
            build = replace(build, flags=f"{build.flags} --Ofast-compile=max")
        return cubin.compile_cubin(build, store)

    def sass(self, build):
        return disassemble(self.store.build(build, "cubin"))

    def build(self, source, **keys):
        """`source` is a path within kernels/, or an absolute one."""
        build = replace(self._base.builds[0], source=source, source_key=source_key(source), **keys)
        write_json(self.store.job(build.name), plain(build))
        return self.compiled(build.name)

    def build_text(self, text, **keys):
        path = self.store.root / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.cu"
        write_text(path, text)
        return self.build(str(path), **keys)

    def result(self, build):
        return read_json(self.store.build(build))

    def cpu(self, seed):
        with FileLock(self.store.root / "executor.lock"):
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
        self.device.upload(view.address, data)

    def program(self, variant_name, case, operation=GEMM, narrow=False, **params):
        """A variant's program, and its build."""
        variant = all_variants(operation)[variant_name]
        (chosen,) = parameter_sets(replace(variant, sweep=(params,)))
        defines = variant.macros(chosen, case.options) | macros(operation.options, case.options)
        tiles = instances(variant, **chosen) if narrow else instances_for(variant, chosen)
        build = variant.source and self.build(variant.source, defines=defines, instances=tiles)
        return variant.program(case, chosen, self.card), build

    def check(self, check, device=None):
        """The rows of a planned check."""
        for name in check.builds:
            self.compiled(name)
        progress = unsupervised()
        run_check(check, device or self.device, self.store, progress)
        return list(progress.settled.values())

    def rows_of(self, planned, edge=False):
        """Of the kernels and functions that a user declared."""
        jobs = self.plan(planned).experiments[0]
        check = jobs.edge_check if edge else jobs.checks[0]
        variants = all_variants(operation_of(check))
        declared = tuple(c for c in check.candidates if variants[c.variant].declared)
        return self.check(replace(check, candidates=declared, reference_build=None))

    def _on_the_full_build(self, candidate, operation):
        """A build for each tile that a property test draws would take many times as long."""
        if not candidate.build or candidate.parts:
            return candidate
        planned, variant = (
            self.store.load(Build, candidate.build),
            all_variants(operation)[candidate.variant],
        )
        full = replace(planned, instances=instances_for(variant, candidate.params))
        self.store.describe_job(full.name, full)
        return replace(candidate, build=full.name)

    def outcomes(self, shape, variant, params, seed=0, options=None, operation=GEMM):
        """Each status and reason that the variant's candidates get."""
        planned = experiment(shape, operation, variants={variant: params}, options=options or {})
        (check,) = self.plan(planned, seed=seed).experiments[0].checks
        only = tuple(
            self._on_the_full_build(c, operation) for c in check.candidates if c.variant == variant
        )
        on_device = load_operation(check.operation).work(check.cases[0]).flops > HOST_FLOPS
        check = replace(
            check, candidates=only, reference_build=check.reference_build if on_device else None
        )
        device = self.cpu(seed) if self.card.is_cpu else self.device
        # At a shape such as 1x1x1 a check may be weak, which is no fault of the kernel.
        rows = self.check(check, device)
        return {(r["status"], "" if r.get("flags") == "weak_check" else r["reason"]) for r in rows}

    def assert_right_at_the_edges(self, operation, **keys):
        """Every kernel, in its default sweep. Gives the names of those that ran."""
        planned = self.plan(experiment(operation.edge_shapes[0], operation, **keys))
        rows = self.check(planned.experiments[0].edge_check)
        assert [row for row in rows if row["status"] not in ("ok", "skipped")] == []
        assert [
            r
            for r in rows
            if r["status"] == "skipped" and not re.search("needs|few|no weights", r["reason"])
        ] == []
        return {row["variant"] for row in rows if row["status"] == "ok"}

    def assert_references_agree(self, operation, case, rows, trial=REAL):
        source = operation.device_reference.source
        build = self.build(source, defines=macros(operation.options, case.options))
        with closing(self.bench(operation.buffers(case))) as bench:
            judge = Judge(bench, operation, case, None, 0, trial)
            on_device = judge.on_device(0, rows, build)
            reference = judge.reference(0, rows)
            for name in on_device:
                on_host = reference.stated(name)
                assert np.any(on_host[0])
                found = [bench.read(view) for view in on_device[name]]
                finite = np.abs(on_host[0][np.isfinite(on_host[0])])
                np.testing.assert_allclose(
                    found, on_host, rtol=1e-10, atol=1e-11 * np.median(finite)
                )

    def decisions(self, operation, shapes, sweep, options=None, variant="tma_wgmma"):
        """Checks a sweep on the one build that holds only its tiles. Gives the decisions of the
        candidates that ran, which must all be right."""
        planned = experiment(shapes[0], operation, variants={variant: sweep}, options=options or {})
        planned["shapes"] = ["x".join(map(str, shape)) for shape in shapes]
        found = set()
        for check in self.plan(planned).experiments[0].checks:
            only = tuple(c for c in check.candidates if c.variant == variant)
            rows = self.check(replace(check, candidates=only, reference_build=None))
            assert [r for r in rows if r["status"] not in ("ok", "skipped")] == []
            ran = {r["decision"] for r in rows if r["status"] == "ok"}
            assert ran, {r["reason"] for r in rows}
            found |= ran
        return found

    def verdict_on(self, operation, case, answer):
        """`answer` makes the outputs from the operands as drawn, which it gets in FP32."""
        with closing(self.bench(operation.buffers(case))) as bench:
            judge = Judge(bench, operation, case, None, 0)
            drawn = {n: bench.read(a.view(0)) for n, a in (bench.operands | bench.starts).items()}
            given = {
                n: v if v.dtype == np.int64 else v.astype(np.float32) for n, v in drawn.items()
            }
            for name, values in answer(given).items():
                self.upload(bench.operands[name].view(0), values.astype(drawn[name].dtype))
            return judge.verdict(Candidate("", "own", {}, "", None), Program(()))

    def run(self, operation, case, variant, inputs, **params):
        """The results of one call on these values."""
        program, build = self.program(variant, case, operation, **params)
        with closing(self.bench(operation.buffers(case))) as bench:
            views = bench.views(program, build)

            def upload_all():
                for name, values in inputs.items():
                    self.upload(views[name], as_bytes(np.asarray(values), views[name].buffer.dtype))

            upload_all()
            bench.reset(program, build)  # It packs the weights, but overwrites what is updated.
            upload_all()
            bench.call(program, build)()
            return {n: bench.read(v).astype(float) for n, v in views.items() if v.buffer.is_result}

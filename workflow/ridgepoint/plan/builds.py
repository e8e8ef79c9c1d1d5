"""Describes the builds that a run needs."""

import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property

from ridgepoint.files import users_file
from ridgepoint.plan.space import canonical
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params, Value
from ridgepoint.spec.operation import Operation
from ridgepoint.spec.parameters import FLAGS, include_folders, macros, with_template_values
from ridgepoint.spec.variant import Variant
from ridgepoint.store.jobs import COMPILER_VARIABLES, Build, Headers
from ridgepoint.store.keys import code_key, key_of, source_key
from ridgepoint.store.revisions import Revisions

BUILDING_CODE = (
    "build/cubin.py",
    "build/dependencies.py",
    "build/headers.py",
    "build/library.py",
    "build/signatures.py",
    "build/source.py",
    "build/symbols.py",
)
EXECUTOR_CODE = ("build/host.py", "build/host_text.py", "device/executor/**/*")


@dataclass
class Builds:
    """Describes builds, and collects them in `found`. `versions` are those of the compilers."""

    card: Card
    versions: Mapping[str, str]
    revisions: Revisions = field(default_factory=Revisions)
    found: dict[str, Build] = field(default_factory=dict)
    # Cached, because many builds share a source.
    source_key: Callable[..., str] = field(default_factory=lambda: cache(source_key))

    @cached_property
    def executor(self) -> str:
        """The name of the CPU executor's build, or an empty string on a GPU."""
        if not self.card.is_cpu:
            return ""
        name = f"executor-{key_of(code_key(*EXECUTOR_CODE), self.versions)}"
        self.revisions.require_whole_executor(name)
        return name

    @cached_property
    def _environment(self) -> dict[str, str]:
        return {name: os.environ[name] for name in COMPILER_VARIABLES if os.environ.get(name)}

    @cached_property
    def _nvcc(self) -> str:
        """Two toolkits of one version can have different headers, so its place counts too."""
        return f"{self.versions['nvcc']} {shutil.which('nvcc') or ''}"

    def for_source(
        self,
        source: str,
        defines: dict[str, Value] | None = None,
        flags: str = "",
        headers: Headers | None = None,
        includes: tuple[str, ...] = (),
        templates: tuple[str, ...] = (),
        instances: tuple[str, ...] = (),
        launchers: tuple[str, ...] = (),
        symbols: tuple[str, ...] = (),
    ) -> Build:
        includes += tuple(map(users_file, include_folders(flags)))
        asked = canonical(
            [source, defines or {}, flags, includes, templates, instances, launchers, symbols]
        )
        if asked not in self.found:
            tools = (self.card.arch, self._nvcc, code_key(*BUILDING_CODE), self.executor)
            text = (source, self.source_key(source), defines or {}, flags)
            build = Build(
                *text,
                *tools,
                headers,
                includes,
                templates,
                instances,
                self._environment,
                launchers,
                symbols,
            )
            self.found[asked] = self.revisions.current(build)
        return self.found[asked]

    def for_variant(
        self,
        operation: Operation,
        variant: Variant,
        case: Case,
        params: Params,
        instances: Iterable[str] | None = None,
    ) -> Build:
        """Without `instances`, the build holds every kernel that the variant can choose."""
        assert variant.source
        options = case.options | case.shape
        defines, flags, headers = variant.macros(params, options), str(params[FLAGS]), None
        if variant.kind != "floor":  # A floor serves any operation, and so knows no options.
            defines |= macros(operation.options, options)
        if package := variant.package:
            flags, headers = package.flags, Headers(package.name, package.version, package.headers)
        values = {**options, **params}
        templates = tuple(with_template_values(name, values) for name in variant.templates)
        launchers = tuple(with_template_values(name, values) for name in variant.launchers)
        lines = tuple(sorted(variant.all_instances(params) if instances is None else instances))
        return self.for_source(
            variant.source,
            defines,
            flags,
            headers,
            variant.includes,
            templates,
            lines,
            launchers,
            tuple(variant.symbols),
        )

"""Names the builds that kernels need."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property

from ridgepoint.files import users_file
from ridgepoint.plan.card import Card
from ridgepoint.plan.jobs import Build, Headers
from ridgepoint.plan.keys import code_key, key_of, source_key
from ridgepoint.plan.operation import (
    Operation,
    Params,
    Value,
    Variant,
    macros,
    with_template_values,
)
from ridgepoint.plan.parameters import FLAGS, include_folders
from ridgepoint.plan.space import canonical

BUILDING_CODE = ("build/cubin.py", "build/library.py", "build/source.py", "build/symbols.py")
EXECUTOR_CODE = ("build/host.py", "device/executor/**/*")


@dataclass
class Builds:
    """Collects all that it has named. `versions` are those of the compilers."""

    card: Card
    versions: Mapping[str, str]
    found: dict[str, Build] = field(default_factory=dict)
    # Many builds share a source, which one plan reads once.
    source_key: Callable[..., str] = field(default_factory=lambda: cache(source_key))

    @cached_property
    def executor(self) -> str:
        """Empty for a GPU."""
        if not self.card.is_cpu:
            return ""
        return f"executor-{key_of(code_key(*EXECUTOR_CODE), self.versions)}"

    def of_source(
        self,
        source: str,
        defines: dict[str, Value] | None = None,
        flags: str = "",
        headers: Headers | None = None,
        includes: tuple[str, ...] = (),
        templates: tuple[str, ...] = (),
    ) -> Build:
        includes += tuple(map(users_file, include_folders(flags)))
        asked = canonical([source, defines or {}, flags, includes, templates])
        if asked not in self.found:
            tools = (self.card.arch, self.versions["nvcc"], code_key(*BUILDING_CODE), self.executor)
            text = (source, self.source_key(source, includes), defines or {}, flags)
            self.found[asked] = Build(*text, *tools, headers, includes, templates)
        return self.found[asked]

    def of_variant(
        self, operation: Operation, options: Params, variant: Variant, params: Params
    ) -> Build:
        assert variant.source
        defines, flags, headers = macros(variant.parameters, params), str(params[FLAGS]), None
        if variant.kind != "floor":  # A floor serves any operation, and so knows no options.
            defines |= macros(operation.options, options)
        if package := variant.package:
            flags, headers = package.flags, Headers(package.name, package.version, package.headers)
        values = {**options, **params}
        templates = tuple(with_template_values(name, values) for name in variant.templates)
        return self.of_source(variant.source, defines, flags, headers, variant.includes, templates)

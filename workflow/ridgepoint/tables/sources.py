"""Keys for the code that a run measured, which tell whether two runs measured the same."""

from collections import defaultdict

from ridgepoint.files import read_json
from ridgepoint.store.jobs import Check, Run
from ridgepoint.store.keys import key_of
from ridgepoint.store.layout import Store
from ridgepoint.store.reads import Reads


def _reads(check: Check, store: Store) -> Reads:
    """What a check read, if it has run."""
    result = store.result(check)
    return dict(read_json(result)["reads"]) if result.exists() else {}


def source_keys(run: Run, store: Store) -> dict[str, str]:
    """A key for each kernel source with its headers, and for each operation with its imports."""
    keys = defaultdict[str, set[str | None]](set)
    for build in run.builds:
        if store.result(build).exists():
            keys[build.source].add(read_json(store.result(build))["texts_key"])
    for check in (experiment.edge_check for experiment in run.experiments):
        modules = (state for name, state in _reads(check, store).items() if name.endswith(".py"))
        keys[check.operation] |= {check.operation_key, *modules}
    return {name: key_of(sorted(filter(None, states))) for name, states in keys.items()}


def peer_versions(run: Run, store: Store) -> dict[str, str]:
    """The version of each optional peer. For a user's function it ends with a key of the files and
    packages that its checks read, beyond those of the builds."""
    versions = defaultdict[str, set[str]](set)  # Two experiments may give two functions one name.
    states = defaultdict[str, set[str | None]](set)
    for check in run.checks.values():
        for candidate in (each for each in check.candidates if each.version):
            versions[candidate.variant].add(candidate.version)
        functions = {each.variant for each in check.candidates if each.in_python and each.declared}
        if functions and not check.edge:
            results = (store.build(name) for name in check.builds)
            built = {name for r in results if r.exists() for name in read_json(r)["reads"]}
            read = {state for name, state in _reads(check, store).items() if name not in built}
            for name in functions:
                states[name] |= read
    joined = {name: ", ".join(sorted(found)) for name, found in versions.items()}
    return {
        name: f"{version}, {key_of(sorted(filter(None, states[name])))}"
        if name in states
        else version
        for name, version in joined.items()
    }

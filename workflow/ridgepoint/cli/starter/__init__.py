"""What `ridgepoint new` and `ridgepoint init` write."""

import json
from pathlib import Path

import jinja2

from ridgepoint.catalog.loading import find_operation, load_operation
from ridgepoint.config.layers import read_layer
from ridgepoint.config.models import json_schema, validate
from ridgepoint.errors import UserError
from ridgepoint.files import locate, project_root, users_file, write_text


def _filled(template: str, **values: object) -> str:
    """Renders a template. Values are written as JSON, so that any name stays text in YAML."""
    text = Path(__file__).with_name(f"{template}.j2").read_text(encoding="utf-8")
    quoted = {name: json.dumps(value, ensure_ascii=False) for name, value in values.items()}
    return jinja2.Environment(keep_trailing_newline=True).from_string(text).render(quoted)


def _new_operation(folder: Path) -> dict[str, str]:
    return {
        "operation.py": _filled("operation.py"),
        "kernel.cu": _filled("kernel.cu"),
        "config.yaml": _filled("operation.yaml", name=folder.name, folder=users_file(str(folder))),
    }


def _new_kernel(folder: Path, given: str) -> dict[str, str]:
    """A copy of the operation's first and simplest variant, at a shape of the default config."""
    try:
        operation = load_operation(find_operation(given))
    except ValueError as error:
        raise UserError(f"--operation: {error}") from None
    like = next((v for v in operation.variants if v.kind == "own" and v.source), None)
    if like is None or like.source is None:
        raise UserError(f"{given} has no kernel to start from.")
    defaults = validate([read_layer(project_root() / "config.yaml")]).experiments
    edge = dict(zip(operation.dimensions, operation.edge_shapes[-1], strict=True))
    shapes = next((e.shapes[0] for e in defaults if e.operation == given), edge)
    is_taken = folder.name in {variant.name for variant in operation.variants}
    config = _filled(
        "kernel.yaml",
        name=f"my_{folder.name}" if is_taken else folder.name,
        operation=given,
        shapes=shapes,
        source=users_file(str(folder / "kernel.cu")),
        like=like.name,
    )
    return {"kernel.cu": locate(like.source).read_text(encoding="utf-8"), "config.yaml": config}


def write_starter(folder: Path, operation: str | None) -> list[Path]:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists already, and nothing was written. Name a new folder.")
    named = folder.resolve()
    files = _new_kernel(named, operation) if operation else _new_operation(named)
    for name, text in files.items():
        write_text(folder / name, text)
    return [folder / name for name in files]


def write_workflow(folder: Path, ours: bool) -> list[Path]:
    default = (project_root() / "config.yaml").read_text(encoding="utf-8")
    files = {
        "Snakefile": _filled("Snakefile"),
        "config.yaml": default.replace("$schema=docs/", "$schema="),
        "config.schema.json": json.dumps(json_schema(), indent=1),
    }
    if not ours:
        own = _new_operation(Path("mine"))
        files["config.yaml"] = (
            files["config.yaml"].partition("\n")[0] + "\n" + own.pop("config.yaml")
        )
        files |= {f"mine/{name}": text for name, text in own.items()}
    if taken := [name for name in files if (folder / name).exists()]:
        raise UserError(f"{folder / taken[0]} exists already, and nothing was written.")
    for name, text in files.items():
        write_text(folder / name, text)
    return [folder / name for name in files]

"""A checkpoint's files, in a folder or on the hub, and the names that it gives to layers."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

_INDEX, _WEIGHTS = "model.safetensors.index.json", "model.safetensors"


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path.name} is not JSON: {error}") from None


class Files:
    """A model on the hub is fetched as it is needed, its configs first."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self._name = None
        if Path(source).expanduser().is_dir():
            self.folder = Path(source).expanduser()
        elif isinstance(source, str) and source.count("/") < 2 and source[:1].isalnum():
            self._name = source
            self.folder = self.fetch("*.json")
        else:
            raise FileNotFoundError(f"{source} is not a folder, nor the name of a model on the hub")

    def fetch(self, *patterns: str) -> Path:
        if self._name is None:
            return self.folder
        from huggingface_hub import snapshot_download

        return Path(snapshot_download(self._name, allow_patterns=list(patterns)))

    def shards(self, within: str) -> list[Path]:
        folder = self.folder / within
        if (folder / _INDEX).exists() and not (folder / _WEIGHTS).exists():
            names = sorted(set(read_json(folder / _INDEX)["weight_map"].values()))
            self.fetch(*(within + name for name in names))
            return [folder / name for name in names]
        for pattern in (_WEIGHTS, "*.safetensors"):  # Older tools named the file for its format.
            self.fetch(within + pattern)
            if len(found := list(folder.glob(pattern))) == 1:
                return found
        raise ValueError(f"it has neither {_WEIGHTS} nor {_INDEX}. Only safetensors are read")


def read_shard(path: Path) -> dict[str, Tensor]:
    """The tensors are mapped, so the file is read only as they are used."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        return dict(load_file(path))
    except SafetensorError as error:
        raise ValueError(f"{path.name} is damaged: {error}") from None


def published_names(model: nn.Module, state: Mapping[str, Tensor]) -> dict[str, str]:
    """For each layer, its name in a checkpoint. transformers renames some as it loads them. Those
    that it also splits, joins or transposes are left out."""
    from transformers.core_model_loading import revert_weight_conversion

    marks = {name: tensor.new_empty(tensor.shape, device="meta") for name, tensor in state.items()}
    published = {id(t): name for name, t in revert_weight_conversion(model, marks).items()}
    return {
        name.removesuffix(".weight"): published[id(mark)].removesuffix(".weight")
        for name, mark in marks.items()
        if id(mark) in published and name.endswith(".weight")
    }

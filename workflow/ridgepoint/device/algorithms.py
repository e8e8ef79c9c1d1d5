"""cuBLASLt's algorithms as text, which is their 64 bytes in hexadecimal, and their settings."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvmath.bindings import cublasLt as lt

from ridgepoint.spec.case import Value

BYTES = 64
SPLITS = (1, 2, 3, 4, 6, 8, 12, 16)
_SETTING, _CAPABILITY = lt.MatmulAlgoConfigAttribute, lt.MatmulAlgoCapAttribute


def loaded(algorithm: str) -> NDArray[np.uint64]:
    return np.frombuffer(bytes.fromhex(algorithm), np.uint64).copy()


def _setting(algorithm: str, name: Any) -> int:
    held, data = np.zeros(1, lt.get_matmul_algo_config_attribute_dtype(name)), loaded(algorithm)
    written = np.zeros(1, np.uint64)
    lt.matmul_algo_config_get_attribute(
        data.ctypes.data, name, held.ctypes.data, held.nbytes, written.ctypes.data
    )
    return int(held[0])


def describe(algorithm: str) -> dict[str, Value]:
    def named(name: Any, choices: Any) -> Value:
        value = _setting(algorithm, name)
        return next((str(c.name).partition("_")[2] for c in choices if c == value), value)

    return {
        "algorithm": _setting(algorithm, _SETTING.ID),
        "tile": named(_SETTING.TILE_ID, lt.MatmulTile),
        "stages": named(_SETTING.STAGES_ID, lt.MatmulStages),
        "cluster": named(_SETTING.CLUSTER_SHAPE_ID, lt.ClusterShape),
        "split_k": _setting(algorithm, _SETTING.SPLITK_NUM),
    }


def _capability(algorithm: str, name: Any) -> list[int]:
    """Reads a capability whose values are 32-bit integers."""
    data, size = loaded(algorithm), np.array([4], np.uint64)
    if name.name.endswith("_IDS"):
        lt.matmul_algo_cap_get_attribute(data.ctypes.data, name, 0, 0, size.ctypes.data)
    if len(held := np.zeros(int(size[0]) // 4, np.uint32)):
        lt.matmul_algo_cap_get_attribute(
            data.ctypes.data, name, held.ctypes.data, held.nbytes, size.ctypes.data
        )
    return list(map(int, held))


def _changed(algorithm: str, settings: Mapping[Any, int]) -> str:
    data = loaded(algorithm)
    if (splits := settings.get(_SETTING.SPLITK_NUM)) is not None:
        scheme = lt.ReductionScheme.COMPUTE_TYPE if splits > 1 else lt.ReductionScheme.NONE
        settings = {**settings, _SETTING.REDUCTION_SCHEME: scheme}
    for name, value in settings.items():
        held = np.array([value], lt.get_matmul_algo_config_attribute_dtype(name))
        lt.matmul_algo_config_set_attribute(data.ctypes.data, name, held.ctypes.data, held.nbytes)
    return data.tobytes().hex()


def _axes(algorithm: str) -> dict[Any, Sequence[int]]:
    splits = any(_capability(algorithm, _CAPABILITY.SPLITK_SUPPORT))
    axes = {
        _SETTING.TILE_ID: _capability(algorithm, _CAPABILITY.TILE_IDS),
        _SETTING.STAGES_ID: _capability(algorithm, _CAPABILITY.STAGES_IDS),
        _SETTING.SPLITK_NUM: SPLITS if splits else (),
    }
    return {name: values for name, values in axes.items() if values}


def variations(offered: Sequence[str], blank: Sequence[str]) -> Iterator[str]:
    """Algorithms with other tiles, stages and split-K factors. They may be invalid, and may
    repeat. Those that differ from an offered algorithm in one setting come first, so that a
    short search stays near what is known to work."""
    order, axes = random.Random(0), {each: _axes(each) for each in (*offered, *blank)}
    near = [(a, {name: v}) for a in offered for name, values in axes[a].items() for v in values]
    yield from itertools.starmap(_changed, order.sample(near, len(near)))
    far = [
        (algorithm, dict(zip(choices, values, strict=True)))
        for algorithm, choices in axes.items()
        for values in itertools.product(*choices.values())
    ]
    yield from itertools.starmap(_changed, order.sample(far, len(far)))

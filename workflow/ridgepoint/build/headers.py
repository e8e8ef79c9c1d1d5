"""The headers and libraries in NVIDIA's wheels, and which wheel has a missing header."""

import re
import sys
import sysconfig
from pathlib import Path

_TOOLKIT = "nvidia/cu13"
_FOLDERS = (
    f"{_TOOLKIT}/include",
    "nvidia/cudnn/include",
    "nvidia/nccl/include",
    "cutlass_library/source/include",
    "cutlass_library/source/tools/util/include",
)
_ADVICE = {
    r"(cublas|cufft|curand|cusolver|cusparse)\w*\.h": r"pip install nvidia-\1",
    r"cudnn\w*\.h": "pip install nvidia-cudnn-cu13",
    r"nccl\.h": "pip install nvidia-nccl-cu13",
    r"nvrtc\.h": "pip install nvidia-cuda-nvrtc",
    r"nvtx3/.*": "pip install nvidia-nvtx",
    r"nvml\.h": "pip install nvidia-nvml-dev",
    r"(cutlass|cute)/.*": "pip install --no-deps nvidia-cutlass==4.2.0.0",
    r"helper_\w+\.h": "It is in the folder Common of NVIDIA's samples; add that to `includes`",
    r"(torch|ATen|c10)/.*": "Enter a PyTorch extension as a Python function, under `callables`",
    r".*": "Add its folder to `includes`",
}


def _site_folders() -> list[Path]:
    """The last is where pip would put a wheel that is still missing."""
    holding = (Path(entry) for entry in sys.path if entry and Path(entry) != Path.cwd())
    found = (f for f in holding if (f / "nvidia").is_dir() or (f / "cutlass_library").is_dir())
    return list(dict.fromkeys((*found, Path(sysconfig.get_path("purelib")))))


def wheel_folders() -> list[Path]:
    """Some may not exist. They are searched all the same, so that installing a wheel is noticed."""
    return [site / folder for site in _site_folders() for folder in _FOLDERS]


def wheel_libraries() -> list[Path]:
    return [
        path for site in _site_folders() for path in sorted(site.glob("nvidia/*/lib/lib*.so.*"))
    ]


def is_in_a_wheel(path: Path) -> bool:
    return any(f"/{folder}/" in f"{path}/" for folder in _FOLDERS)


def advice(error: str) -> str:
    """What to do about a compiler's error, if it is that a header is missing."""
    if not (missing := re.search(r"(\S+): No such file or directory", error)):
        return ""
    matches = ((re.fullmatch(header, missing[1]), said) for header, said in _ADVICE.items())
    return next(f". {found.expand(said)}" for found, said in matches if found)

"""Times the pipeline itself, in a new folder: python examples/turnaround/measure.py

Sweeps run at `--cores 1`. `bench` needs PyTorch and Triton.
With --default-sweep it also times the project's default config from nothing. --keep-in names a new
folder for that run, whose results a recording can then start from.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil
import typer

from ridgepoint.build import pycuda_setup

HERE = Path(__file__).parent
RIDGEPOINT = (sys.executable, "-m", "ridgepoint.cli")


def report(what: str, folder: Path, *arguments: str) -> None:
    """Memory is the most by which the machine's available memory falls, so run nothing beside it.
    Reading each process's own memory map would slow the run."""
    for cache in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):  # They start empty too.
        os.environ[cache] = str(folder.absolute() / f".{cache.lower()}")
    available, start = [psutil.virtual_memory().available], time.monotonic()
    with (folder / "said.log").open("w") as log:
        process = subprocess.Popen([*RIDGEPOINT, *arguments], cwd=folder, stdout=log, stderr=log)
        while process.poll() is None:
            available.append(psutil.virtual_memory().available)
            time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{what} failed:\n{(folder / 'said.log').read_text()}")
    seconds, gigabytes = time.monotonic() - start, (available[0] - min(available)) / 1e9
    print(f"| {what} | {seconds:.1f} | {gigabytes:.1f} |", flush=True)


def time_bench(folder: Path, file: str, language: str, edit: tuple[str, str]) -> None:
    shutil.copytree(HERE, folder)
    command = ("bench", f"one_file/{file}:run", "--against", "one_file/problem.py:rmsnorm")
    report(f"`bench` on a file in {language}, from nothing", folder, *command)
    source = folder / "one_file" / file
    source.write_text(source.read_text().replace(*edit))
    report("After an edit to that file", folder, *command)


def main(default_sweep: bool = False, keep_in: Path | None = None) -> None:
    pycuda_setup.set_up()  # Once for an installation, so it is no part of a first run.
    print("| run | seconds | GB of host memory |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(shutil.copytree(HERE, Path(temporary, "small")))
        report("A small sweep, first run", folder, "run")
        kernel = folder / "rmsnorm" / "kernel.cu"
        kernel.write_text(
            kernel.read_text().replace("x[i] * scale * gain[i]", "x[i] * (scale * gain[i])")
        )
        report("After an edit to its kernel", folder, "run")
        report("With nothing changed", folder, "run")
        (table,) = folder.glob("results/*/checks.parquet")
        rows = pd.read_parquet(table).query("kind == 'own' and not edge")
        kernel.write_text(kernel.read_text() + "\n")
        report("One row again, after an edit", folder, "rerun", rows["row_id"].iloc[0])
        time_bench(Path(temporary, "cuda"), "in_cuda.cu", "CUDA", ("256", "512"))
        time_bench(Path(temporary, "triton"), "in_triton.py", "Triton", ("warps=8", "warps=16"))
        if default_sweep:
            (folder := keep_in or Path(temporary, "default")).mkdir()
            report("The default sweep, from nothing", folder, "run")
    print(f"\nOn {rows['device'].iloc[0]}, with {psutil.cpu_count()} cores in the machine.")


if __name__ == "__main__":
    typer.run(main)

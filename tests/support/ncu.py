"""Stands in for ncu: runs the command, and logs two launches in the layout of ncu's raw CSV."""

import csv
import os
import subprocess
import sys
from pathlib import Path

VALUES = {
    "gpu__time_duration": ("1,000", "3,000"),
    "dram__bytes_read": ("1,024", "512"),
    "dram__bytes_write": ("0", "512"),
    "lookup_hit": ("10", "20"),
    "lookup_miss": ("30", "40"),
    "bank_conflicts": ("50", "0"),
    "wavefronts": ("100", "100"),
    "pipe_tensor": ("n/a", "n/a"),
    "sm__warps_active": ("20", "60"),
    "stalled_barrier": ("90", "1"),
    "stalled_long_scoreboard": ("10", "3"),
}

if __name__ == "__main__":
    words = sys.argv[1:]
    log, names = Path(words[words.index("--log-file") + 1]), words[words.index("--metrics") + 1]
    assert words[words.index("--clock-control") + 1] == "none"
    if error := os.environ.get("NCU_SAYS"):
        log.write_text(f"==ERROR== {error}\n")
        sys.exit(1)
    subprocess.run(words[words.index("-m") - 1 :], check=True)
    with Path("ncu-calls").open("a") as calls:
        calls.write("called\n")
    values = [
        next((v for key, v in VALUES.items() if key in name), "00") for name in names.split(",")
    ]
    with log.open("w") as file:
        file.write("==PROF== Connected to process 1\n")
        rows = [["ID", *names.split(",")], ["", *("unit" for _ in values)]]
        rows += [[str(i), *(value[i] for value in values)] for i in (0, 1)]
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(rows)

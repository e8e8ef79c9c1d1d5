"""What the CPU executor saw a kernel do that may be harmless, or may be why it is wrong."""

import ctypes
import json
import re
import subprocess
from dataclasses import dataclass
from typing import Any

_OFFSETS = re.compile(r"\{([0-9a-f ]+)\}")


def _line_of(library: ctypes.CDLL, offsets: str) -> str:
    """The innermost line of these calls that is in the kernel's own source. The library's debugging
    information counts the lines of one preprocessed text, which its `executor_lines` maps back."""
    command = ["addr2line", "--inlines", "--exe", library._name, *offsets.split()]
    said = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL).stdout
    runs = json.loads(ctypes.c_char_p.in_dll(library, "executor_lines").value or b"")
    for line in map(int, re.findall(rb"unit:(\d+)", said)):
        for first, count, file, first_in_file in runs:
            if first <= line < first + count:
                name = file.encode("latin-1").decode(errors="replace")
                return f"{name}:{first_in_file + line - first}"
    return "a line of a library"


@dataclass
class Hazards:
    """The first of each kind since `clear`, in words."""

    race: str = ""
    shuffle: str = ""

    def clear(self) -> None:
        self.race = self.shuffle = ""

    def collect(self, executor: ctypes.CDLL, library: ctypes.CDLL) -> None:
        """After a launch. The executor's texts have offsets into the library, in braces."""

        def said(function: Any) -> str:
            function.restype = ctypes.c_char_p
            return _OFFSETS.sub(lambda found: _line_of(library, found[1]), function().decode())

        self.race = self.race or said(executor.executor_race)
        self.shuffle = self.shuffle or said(executor.executor_stray_shuffle)

    def before(self, reason: str) -> str:
        """Puts the likely causes before the reason why a result is wrong."""
        causes = "; and ".join(filter(None, (self.race, self.shuffle)))
        return f"{causes}. Then: {reason}" if causes else reason

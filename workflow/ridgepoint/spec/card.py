"""What planning and launch lists need to know of the card."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Card:
    name: str
    arch: str
    multiprocessors: int
    l2_bytes: int
    shared_bytes_per_block: int
    driver: str

    @property
    def slug(self) -> str:
        return slug(self.name)

    @property
    def is_cpu(self) -> bool:
        return self.name == "cpu"

    @property
    def capability(self) -> int:
        """The compute capability as a number: 90 for sm_90a."""
        return int(self.arch.removeprefix("sm_").rstrip("af"))


# The CPU executor has an H100's limits, but so few multiprocessors that even small shapes give each
# block several tiles.
CPU = Card("cpu", "sm_90a", 4, 50 << 20, 227 << 10, driver="")


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")


CPU_FLOPS, CPU_BYTES = 1 << 25, 1 << 22  # The largest case that the CPU executor takes.
TOO_LARGE_FOR_THE_CPU = "too large for the CPU executor"

"""What changes for a GEMM that starts long before its x arrives, as where a quantiser or a norm
lies between two GEMMs of a chain.

x then arrives about 4 µs after the previous GEMM has ended, and memory stays busy only if the next
GEMM's blocks have found room and are filling their rings. Yet long queues slow the quantiser. The
constants come from sweeps of whole layers on an H100: Llama 3 8B and 70B, Llama 3.2 3B, and Qwen2.5
7B.
"""

from dataclasses import dataclass

from ridgepoint.spec.launch import ceil_div

from .tiling import Size, Tiling, most, pick

SHORT_STEPS = 32  # A block with no more steps has most of its weights by the time that x arrives.
BYTES_IN_FLIGHT, FEWEST_IN_FLIGHT = 5_000_000, 3  # Bytes of all blocks, and loads of each block.
RELEASE_STEPS, HEAD_START = 12, 8
ROOMY_ROWS = 32  # A higher tile leaves no registers for a quantiser beside it.
LATE_START_MB = 6  # To prefetch where the quantiser has had to wait for room. Else it costs time.


@dataclass(frozen=True)
class Costs:
    """What a tiling costs after a quantiser, in µs. Once x has arrived, a short block works off the
    stages that have waited."""

    crowding: float  # The cost of a last wave that leaves the next GEMM no multiprocessor.
    large_cluster: float  # A cluster of more than two waits this long for free neighbours.
    workspace_part: float  # For each part of a tile that is added up through L2.
    step: float  # For each step of a short block,
    warp: float  # and for each of its steps and consumer warps.
    long: float  # A longer block loses this in all, while its ring drains.


MULTIPLYING = Costs(4, 1, 0, 0.04, 0.005, 2.5)
DECODING_FEW_ROWS, DECODING = Costs(2, 0, 0.1, 0.2, 0, 6.4), Costs(2, 1, 0.3, 0.1, 0.005, 4.2)


def _is_skinny(tiling: Tiling) -> Size:
    return tiling.is_low & (tiling.grid[0] == 1)


def _items(tiling: Tiling) -> Size:
    return tiling.pieces + tiling.tiles - tiling.split_tiles


def _steps_of_a_block(tiling: Tiling) -> Size:
    return tiling.steps * pick(
        tiling.streams,
        tiling.tiles / tiling.workers,
        ceil_div(_items(tiling), tiling.wave) / tiling.splits,
    )


def _is_short(tiling: Tiling) -> Size:
    return _is_skinny(tiling) & (_steps_of_a_block(tiling) <= SHORT_STEPS)


def extra_us(tiling: Tiling) -> Size:
    """What the model of a lone GEMM leaves out. At best the last wave shares the card evenly with
    the next GEMM's first blocks. One long wave needs every multiprocessor."""
    wave, steps = tiling.wave, _steps_of_a_block(tiling)
    last = pick(tiling.streams, tiling.workers, (_items(tiling) - 1) % wave + 1)
    weights_share = tiling.tile_n / (tiling.tile_n + tiling.tile_rows)  # The share of a ring.
    costs = MULTIPLYING
    if tiling.gemm.decodes:
        costs = DECODING if tiling.gemm.m > ROOMY_ROWS else DECODING_FEW_ROWS
    crowding = costs.crowding * weights_share * most(last, wave - last) / wave
    total = pick((steps <= SHORT_STEPS) | (tiling.tiles > wave), crowding, 0)
    total += costs.large_cluster * (tiling.in_cluster & (tiling.splits > 2))
    parts = tiling.pieces / most(1, tiling.split_tiles)
    total += pick(tiling.in_cluster, 0, costs.workspace_part * parts)
    catching_up = steps * (costs.step + costs.warp * tiling.consumer_warps)
    total += pick(steps <= SHORT_STEPS, catching_up, costs.long)
    return total * (tiling.gemm.m <= tiling.gemm.low_heights[-1])


def in_flight(tiling: Tiling) -> int | None:
    """None where the usual number holds."""
    each_step = tiling.workers * tiling.sharing_blocks * tiling.loaded_bytes
    enough = max(FEWEST_IN_FLIGHT, ceil_div(BYTES_IN_FLIGHT, each_step))
    return enough if _is_short(tiling) else None


def release_steps(tiling: Tiling) -> int | None:
    """None where the usual number holds. Blocks that decode leave the next kernel's room from the
    start."""
    if not (_is_skinny(tiling) and tiling.tile_m <= ROOMY_ROWS):
        return None
    return int(tiling.steps) if tiling.gemm.decodes else RELEASE_STEPS


def prefetch_mb(tiling: Tiling) -> int:
    return LATE_START_MB if tiling.tile_m > ROOMY_ROWS else 0

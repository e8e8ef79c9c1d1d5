"""How far each element of a reference moves when its inputs are rounded, found by trying it."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgepoint.errors import OperationMistake, UserError
from ridgepoint.spec.reference import Change

Values = Mapping[str, NDArray[Any]]

NUDGE = 2.0**-22  # Small enough to be linear, and to cross only thresholds that FP32 could cross.
PROBES = 3
SPARSE_SHARE = 1 / 256
LONG_SUM = 8
SUSPICIOUS_SPREAD = 64  # Times the size of the result.
BLOCK = 1 << 15
SAMPLE = 4096  # The elements from which a quantile is taken.


@dataclass(frozen=True)
class Sensitivity:
    """Of one output.

    `scale` is an element's size or, if that is larger, its movement for each unit of relative noise
    in the inputs. For a sum, that is the root of the sum of its squared terms.
    `typical` is the size of an ordinary intermediate, whose rounding shows even in a tiny result,
    such as 1 + tanh(-5). It is never above the inputs' sizes, so a huge mask does not raise it.
    `terms` is the number of inputs that an element depends on.
    """

    scale: NDArray[Any]
    typical: NDArray[Any]
    terms: float


def _blocks(*arrays: NDArray[Any]) -> Iterator[list[NDArray[Any]]]:
    """Pieces that stay in the processor's cache. Only those of a contiguous array are views."""
    flat = [array.reshape(-1) for array in arrays]
    return ([each[i : i + BLOCK] for each in flat] for i in range(0, flat[0].size, BLOCK))


def _finite(block: NDArray[Any]) -> NDArray[Any]:
    """Sets what is not finite to zero, in place."""
    if not (is_finite := np.isfinite(block)).all():
        block[~is_finite] = 0
    return block


def _quantile(sizes: NDArray[Any], share: float) -> float:
    """A typical magnitude of an array: a quantile of |x|, ignoring zeros, infinities and NaN."""
    sample = np.abs(sizes.reshape(-1)[:: sizes.size // SAMPLE | 1].astype(np.float64))
    sample = sample[np.isfinite(sample) & (sample > 0)]
    return float(np.quantile(sample, share)) if sample.size else 0.0


def _by_row(sizes: NDArray[Any], share: float) -> NDArray[Any]:
    """A quantile of each row, or of the whole where rows are too short to tell."""
    if sizes.shape[-1] < 32:
        return np.array(_quantile(sizes, share))
    return np.quantile(sizes[..., :: sizes.shape[-1] // 64 | 1], share, axis=-1, keepdims=True)


class Probe:
    """`evaluate` runs the reference with a change to its inputs. `inputs` are those that may be
    changed, and `values` the results with no change."""

    def __init__(
        self, evaluate: Callable[[Change], Values], inputs: Values, values: Values
    ) -> None:
        self._evaluate, self._inputs, self._values = evaluate, inputs, values
        self._rng = np.random.default_rng(0)

    def _moves(self, factor: Callable[[str, NDArray[Any]], Any]) -> Values:
        """The change in each output for each unit of NUDGE, where each input grows by `factor`,
        which is called for one block after another."""

        def change(name: str, array: NDArray[Any]) -> NDArray[Any]:
            array = np.ascontiguousarray(array)
            for (block,) in _blocks(array) if name in self._inputs else ():
                block += _finite(block * (NUDGE * factor(name, block)))
            return array

        moved, moves = self._values, {}
        with np.errstate(all="ignore"):
            with suppress(UserError):  # A reference may refuse inputs that leave its domain.
                moved = self._evaluate(change)
            for name, value in self._values.items():
                moves[name] = np.empty(value.shape)
                for move, after, before in _blocks(moves[name], moved[name], value):
                    np.subtract(after, before, out=move)
                    move /= NUDGE
                    _finite(move)
        return moves

    def _uniform(self, array: NDArray[Any]) -> NDArray[Any]:
        return self._rng.random(array.shape, np.float32)

    def _terms(self, moves: NDArray[Any]) -> float:
        """Counts an element's inputs from how many elements moved when few inputs did. Three more
        are counted, so that a small output errs on the high side."""
        moved = (np.count_nonzero(moves) + 3) / moves.size
        arrays = self._inputs.values()
        most = max(1, sum(a.size for a in arrays) / moves.size, *(max(a.shape) for a in arrays))
        if moved > 0.95:
            return most
        return max(1, min(most, math.log(1 - moved) / math.log(1 - SPARSE_SHARE)))

    def _require_repeatable(self, name: str, spread: NDArray[Any]) -> None:
        """Refuses a reference whose result changes between calls on the same inputs. That change
        would be taken for sensitivity to rounding, and widen the bound until any kernel passed."""
        if _quantile(self._moves(lambda *_: 0)[name], 0.5) > _quantile(spread, 0.5) / 4:
            raise OperationMistake(
                f"the reference gives another {name} each time for the same inputs. Make what it "
                "draws at random, or keeps between calls, an input"
            )

    def sensitivities(self) -> dict[str, Sensitivity]:
        squares = {name: np.zeros(value.shape) for name, value in self._values.items()}
        with np.errstate(over="ignore"):
            for _ in range(PROBES):
                noise = self._moves(lambda _, array: (self._uniform(array) - 0.5) * math.sqrt(12))
                for name, move in noise.items():
                    for total, block in _blocks(squares[name], move):
                        total += np.minimum(block**2, 1e300)
        sparse = self._moves(lambda _, array: self._uniform(array) < SPARSE_SHARE)
        sizes = sorted(filter(None, (_quantile(array, 0.5) for array in self._inputs.values())))
        input_size = max((size for size in sizes if size <= 1024 * sizes[0]), default=0)

        found = {}
        for name, value in self._values.items():
            spread, scale = squares.pop(name), np.empty(value.shape)
            for spread_block, scale_block, value_block in _blocks(spread, scale, value):
                np.sqrt(spread_block / PROBES, out=spread_block)
                np.maximum(spread_block, _finite(np.abs(value_block)), out=scale_block)
            if _quantile(spread, 0.5) > SUSPICIOUS_SPREAD * _quantile(value, 0.5):
                self._require_repeatable(name, spread)
            terms = self._terms(sparse[name])
            if terms >= LONG_SUM:  # So few probes can all be small by chance, but not 256 times.
                usual = _by_row(spread, 0.5)
                np.maximum(scale, usual, out=scale, where=usual / 256 <= scale)
            found[name] = Sensitivity(scale, np.minimum(_by_row(scale, 0.75), input_size), terms)
        return found

    def contributions(self) -> Iterator[Values]:
        """For each input, what it contributes to each output."""
        for wanted in self._inputs:
            yield self._moves(lambda name, _, wanted=wanted: name == wanted)  # type: ignore[misc]

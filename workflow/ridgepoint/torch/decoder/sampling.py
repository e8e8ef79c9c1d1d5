"""Chooses the next tokens on the card."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

import torch
from torch import Tensor

from ridgepoint.torch.decoder.head import argmax


def require_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not (isinstance(value, Integral) and int(value) >= least):
        raise ValueError(f"{name}: found {value!r}, which should be a whole number from {least} up")


@dataclass(frozen=True)
class Sampling:
    """As in transformers, the temperature applies first, then top_k, and then top_p."""

    temperature: float
    top_k: int | None
    top_p: float | None

    def __post_init__(self) -> None:
        if not (isinstance(self.temperature, Real) and 0 <= self.temperature < math.inf):
            raise ValueError(f"temperature: found {self.temperature!r}, which should be 0 or more")
        if self.top_k is not None:
            require_count("top_k", self.top_k)
        if self.top_p is not None and not (isinstance(self.top_p, Real) and 0 < self.top_p <= 1):
            raise ValueError(f"top_p: found {self.top_p!r}, which should be above 0, and up to 1")

    def __call__(self, logits: Tensor, generator: torch.Generator, out: Tensor) -> Tensor:
        """Picks one token id for each row of `logits`, writes the ids to `out`, and returns it."""
        if not self.temperature:
            return argmax(logits, out)
        ids, size = None, logits.shape[-1]
        if self.top_k or (self.top_p or 1) < 1:
            logits, ids = logits.topk(min(self.top_k or size, size))
        scores = logits.float() - logits.amax(-1, keepdim=True)
        shares = (scores / max(self.temperature, 1e-30)).softmax(-1)
        if (self.top_p or 1) < 1:
            shares = shares * (shares.cumsum(-1) - shares < self.top_p)
        # The first of a race of exponential clocks. torch.multinomial would end the process on NaN.
        argmax(shares / torch.empty_like(shares).exponential_(generator=generator), out)
        return out if ids is None else out.copy_(ids.gather(-1, out[:, None])[:, 0])

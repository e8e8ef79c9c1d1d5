"""The paged keys and values of all layers, and which sequence has which pages."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ridgepoint.spec.buffers import SATURATED
from ridgepoint.spec.launch import ceil_div

PAGE = 64  # Tokens.
HEADROOM = 8  # An e4m3 cache saturates at this many times the largest value of the first prompts.


class Cache:
    """`held` has the length of each running sequence, as `lengths` has it on the card. `values` and
    `scales` are indexed by the layer, and then by 0 for keys or 1 for values."""

    def __init__(
        self, model: nn.Module, sequences: int, tokens: int, longest: int, dtype: torch.dtype
    ) -> None:
        layers, device = model.model.layers, model.device
        self.sequences, self.tokens, self.longest = sequences, tokens, longest
        pages = ceil_div(tokens, PAGE) + sequences  # Each sequence may end within a page.
        heads = (model.config.num_key_value_heads, layers[0].self_attn.head_dim)
        self.values = [
            torch.empty(2, pages, PAGE, *heads, dtype=dtype, device=device) for _ in layers
        ]
        self.scales = torch.ones(len(layers), 2, 1, dtype=torch.float32, device=device)
        self.is_fp8 = dtype == torch.float8_e4m3fn
        self.table = torch.zeros(
            sequences, ceil_div(longest, PAGE), dtype=torch.int32, device=device
        )
        self.lengths = torch.zeros(sequences, dtype=torch.int32, device=device)
        self.held: list[int] = []
        self._pages: list[list[int]] = []

    def require_room(self, lengths: Sequence[int]) -> None:
        if len(lengths) > self.sequences:
            raise ValueError(
                f"prompts: there are {len(lengths)}, and the decoder has room for "
                f"{self.sequences} sequences"
            )
        if sum(lengths) > self.tokens:
            raise ValueError(
                f"The cache is full: this needs {sum(lengths):,} tokens in all, and the decoder "
                f"has room for {self.tokens:,}. Give it more `tokens`."
            )
        if max(lengths) > self.longest:
            raise ValueError(
                f"A sequence would have {max(lengths):,} tokens, and the model's RoPE scaling "
                f"changes beyond {self.longest:,}."
            )

    def start(self, lengths: Sequence[int]) -> None:
        self.held, self._pages = list(lengths), [[] for _ in lengths]
        self.lengths[: len(lengths)] = torch.tensor(lengths)
        self.reserve(lengths)

    def reserve(self, lengths: Sequence[int]) -> None:
        """Gives each sequence the pages for so many tokens."""
        used = before = sum(map(len, self._pages))
        for pages, length in zip(self._pages, lengths, strict=True):
            more = max(0, ceil_div(length, PAGE) - len(pages))
            pages += range(used, used + more)
            used += more
        if used > before:
            width = max(map(len, self._pages))
            rows = [pages + [0] * (width - len(pages)) for pages in self._pages]
            self.table[: len(rows), :width] = torch.tensor(rows)

    def slots(self, sequences: Tensor, positions: Tensor) -> Tensor:
        return self.table[sequences, positions // PAGE].long() * PAGE + positions % PAGE

    def calibrate(self, layer: int, k: Tensor, v: Tensor) -> None:
        """A power of two changes no value's rounding, so neither do a batch's other prompts."""
        largest = torch.stack([k.abs().amax(), v.abs().amax()]).float().nan_to_num(1, 1)
        scales = HEADROOM / SATURATED["e4m3"] * largest.clamp(min=2**-40)
        self.scales[layer, :, 0] = scales.log2().ceil().exp2()

    def write(self, layer: int, slots: Tensor, k: Tensor, v: Tensor) -> None:
        for new, cache, scale in zip((k, v), self.values[layer], self.scales[layer], strict=True):
            if self.is_fp8:
                new = (new / scale).clamp(-SATURATED["e4m3"], SATURATED["e4m3"])
            as_bytes = new.to(cache.dtype).contiguous().view(torch.uint8)  # FP8 has no index_copy.
            cache.flatten(0, 1).view(torch.uint8).index_copy_(0, slots, as_bytes)

    def operands(self, layer: int) -> dict[str, Tensor]:
        """One layer's cache, page table and lengths, by the names of paged_attention's operands."""
        count, (k, v) = len(self.held), self.values[layer]
        found = {"k_cache": k, "v_cache": v}
        found |= {"page_table": self.table[:count], "seq_lens": self.lengths[:count]}
        scales = {"k_scale": self.scales[layer, 0], "v_scale": self.scales[layer, 1]}
        return found | scales if self.is_fp8 else found

"""The model's passes over prompts and over new tokens, as work for the card alone."""

import warnings
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from ridgepoint.errors import Unsupported
from ridgepoint.runtime.choice import SlowCallWarning
from ridgepoint.torch import attention
from ridgepoint.torch.decoder import plain
from ridgepoint.torch.decoder.cache import PAGE, Cache
from ridgepoint.torch.decoder.families import rope_table, window_of
from ridgepoint.torch.decoder.fused import FusedLayer
from ridgepoint.torch.decoder.head import logits_of

PREFILL_TOKENS = 8192  # Prompts go through the model together up to this, which bounds the memory.


def _groups(lengths: Sequence[int]) -> list[list[int]]:
    groups: list[list[int]] = [[]]
    for index, length in enumerate(lengths):
        if groups[-1] and length + sum(lengths[each] for each in groups[-1]) > PREFILL_TOKENS:
            groups.append([])
        groups[-1].append(index)
    return groups


def _embedded(embedding: nn.Module, tokens: Tensor) -> Tensor:
    """Looks up the tokens' embeddings. Indexing copies the rows in parallel, while nn.Embedding's
    kernel for small batches loops over them."""
    is_plain = type(embedding) is nn.Embedding and embedding.max_norm is None
    return embedding.weight[tokens] if is_plain else embedding(tokens)


class Steps:
    """`dtype` is that of the activations within a step."""

    def __init__(self, model: nn.Module, cache: Cache, dtype: torch.dtype) -> None:
        self._model, self._cache, self._dtype = model, cache, dtype
        self._rope = rope_table(model, cache.longest, cache.table.shape[1] * PAGE)
        self._fused: dict[int, FusedLayer] = {}
        reasons: dict[str, int] = {}
        for index, layer in enumerate(model.model.layers):
            try:
                self._fused[index] = FusedLayer.of(layer, dtype)
            except Unsupported as reason:
                reasons.setdefault(str(reason), index)
        if reasons:
            why = "; ".join(f"layer {index} {reason}" for reason, index in reasons.items())
            warnings.warn(
                f"The decoder runs some layers unfused: {why}.", SlowCallWarning, stacklevel=2
            )

    def prefill(self, prompts: Sequence[Sequence[int]]) -> Tensor:
        last = [self._prefill(prompts, group) for group in _groups(self._cache.held)]
        return logits_of(self._model, torch.cat(last))

    def _prefill(self, prompts: Sequence[Sequence[int]], group: list[int]) -> Tensor:
        cache, lengths = self._cache, [len(prompts[index]) for index in group]
        places = [(token, index, at) for index in group for at, token in enumerate(prompts[index])]
        tokens, sequences, positions = torch.tensor(places, device=self._rope.device).T
        last = torch.tensor(list(accumulate(lengths)), device=tokens.device) - 1
        x, slots = self._model.model.embed_tokens(tokens), cache.slots(sequences, positions)
        turns = plain.turns_of(self._rope[positions], x.dtype)

        def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            if cache.is_fp8 and group[0] == 0:
                cache.calibrate(index, k, v)
            cache.write(index, slots, k, v)
            return plain.attend_to_prompts(layer, lengths, q, k, v)

        for index, layer in enumerate(self._model.model.layers):  # noqa: B007 (attend reads it.)
            x = plain.run(layer, x, turns, attend)
        return x[last]

    def step(self, tokens: Tensor) -> Tensor:
        """The layers read their constants, the lengths and the table before the kernel ahead of
        them has ended. So all that writes those comes before the embedding, which overlaps
        nothing."""
        cache = self._cache
        cache.lengths[: len(tokens)] += 1
        constants = {index: layer.constants(self._dtype) for index, layer in self._fused.items()}
        x = _embedded(self._model.model.embed_tokens, tokens)
        for index in range(len(cache.values)):
            if index in self._fused:
                operands = constants[index] | cache.operands(index) | {"rope": self._rope}
                x = self._fused[index](x.to(self._dtype), operands)
            else:
                x = self._plain_step(index, x.to(self._model.dtype))
        return logits_of(self._model, x)

    def _plain_step(self, index: int, x: Tensor) -> Tensor:
        cache, layer = self._cache, self._model.model.layers[index]
        positions = cache.lengths[: len(x)] - 1

        def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            cache.write(index, cache.slots(torch.arange(len(x), device=x.device), positions), k, v)
            options = {
                "window": window_of(layer.self_attn) or None,
                "scale": layer.self_attn.scaling,
            }
            return attention.attend(q.to(self._dtype), **cache.operands(index), **options)

        return plain.run(layer, x, plain.turns_of(self._rope[positions], x.dtype), attend)

"""The Decoder: it checks what it is given, keeps the graphs, and runs the loop."""

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ridgepoint.runtime.checking import one_of
from ridgepoint.torch.decoder.cache import Cache
from ridgepoint.torch.decoder.families import longest_sequence, require_runnable
from ridgepoint.torch.decoder.sampling import Sampling, require_count
from ridgepoint.torch.decoder.steps import Steps

CACHE_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "e4m3": torch.float8_e4m3fn}
MOST_GRAPHS = 8  # There is one for each number of sequences and each way of sampling.
LOOK_EVERY = 8  # After so many steps, `generate` looks whether all had stopped the time before.


def _read_later(flag: Tensor) -> Callable[[], bool]:
    """The function waits only for the work that has been enqueued by now."""
    if not flag.is_cuda:
        return lambda: bool(flag)
    copy, arrival = flag.to("cpu", non_blocking=True), torch.cuda.Event()
    arrival.record(torch.cuda.current_stream(flag.device))
    return lambda: arrival.synchronize() or bool(copy)


def _tensors(model: nn.Module) -> list[Tensor]:
    return [each.detach() for each in (*model.parameters(), *model.buffers())]


@contextmanager
def _in_the_models_own_types() -> Iterator[None]:
    """Turns off gradients and any autocast of the caller's, which would change the types of the
    head and the prefill, and stay in a captured graph."""
    with (
        torch.no_grad(),
        torch.autocast("cuda", enabled=False),
        torch.autocast("cpu", enabled=False),
    ):
        yield


class Decoder:
    """Runs a converted or loaded Llama, Mistral, Qwen2 or Qwen3 on its own weights, with room for
    so many `sequences`, and for so many `tokens` of all of them together."""

    @torch.inference_mode(False)
    def __init__(
        self, model: nn.Module, *, sequences: int = 1, tokens: int = 4096, cache_dtype: Any = None
    ) -> None:
        require_count("sequences", sequences)
        require_count("tokens", tokens)
        require_runnable(model)
        own = "fp16" if model.dtype == torch.float16 else "bf16"
        named = next(
            (name for name, each in CACHE_TYPES.items() if each == cache_dtype), cache_dtype
        )
        cached = CACHE_TYPES[one_of("cache_dtype", named or own, (own, "e4m3"))]
        self._model, self._dtype, self._place = model, CACHE_TYPES[own], (model.device, model.dtype)
        self._cache = Cache(model, sequences, tokens, longest_sequence(model, tokens), cached)
        self._tokens = torch.zeros(sequences, dtype=torch.long, device=model.device)
        self._generator = torch.Generator(model.device)
        self._read_the_model()

    def _read_the_model(self) -> None:
        """It holds the tensors that its graphs point to, even if the model is given others."""
        self._steps, self._held = (
            Steps(self._model, self._cache, self._dtype),
            _tensors(self._model),
        )
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def _follow_the_model(self) -> None:
        now = _tensors(self._model)
        if list(map(Tensor.data_ptr, now)) != list(map(Tensor.data_ptr, self._held)):
            if (self._model.device, self._model.dtype) != self._place:
                raise ValueError("model: has been moved or cast, so it needs a new Decoder")
            require_runnable(self._model)
            self._read_the_model()

    def _ids(self, name: str, given: Any) -> list[int]:
        size = self._model.model.embed_tokens.num_embeddings
        try:
            ids = list(map(operator.index, given.tolist() if hasattr(given, "tolist") else given))
        except TypeError:
            raise TypeError(f"{name}: should be a list of token ids") from None
        if wrong := [each for each in ids if not 0 <= each < size]:
            raise ValueError(
                f"{name}: has the token id {wrong[0]}, and the vocabulary has {size:,}"
            )
        return ids

    def _prefill(self, given: Iterable[Any], more: int) -> Tensor:
        """It keeps room for so many `more` tokens of each sequence."""
        prompts = [self._ids(f"prompts[{index}]", each) for index, each in enumerate(given)]
        if not (prompts and all(prompts)):
            raise ValueError("prompts: should be one or more lists, none of them empty")
        self._cache.require_room(final := [len(each) + more for each in prompts])
        self._follow_the_model()
        with self._ending_on_failure():
            self._cache.start(list(map(len, prompts)))
            self._cache.reserve(final)
            return self._steps.prefill(prompts)

    @contextmanager
    def _ending_on_failure(self) -> Iterator[None]:
        """No sequence may go on from a cache that is half written."""
        try:
            yield
        except BaseException:
            self._cache.held = []
            raise

    def _advance(self, sampling: Sampling | None) -> Tensor:
        """Runs a step from `_tokens`, and returns its logits. With `sampling`, it leaves the next
        tokens there. The first such step runs as it is, which prepares all that its graph needs."""
        tokens = self._tokens[: len(self._cache.held)]

        def step() -> Tensor:
            logits = self._steps.step(tokens)
            if sampling:
                sampling(logits, self._generator, tokens)
            return logits

        if (key := (len(tokens), sampling)) in self._graphs:
            graph, logits = self._graphs[key]
            graph.replay()
        else:
            logits = step()
            if tokens.is_cuda:
                self._capture(key, step)
        self._cache.held = [length + 1 for length in self._cache.held]
        return logits

    def _capture(self, key: Hashable, step: Callable[[], Tensor]) -> None:
        if len(self._graphs) == MOST_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        with torch.cuda.device(self._tokens.device):
            graph = torch.cuda.CUDAGraph()
            graph.register_generator_state(self._generator)
            with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
                logits = step()
        self._graphs[key] = graph, logits

    @_in_the_models_own_types()
    def prefill(self, prompts: Iterable[Any]) -> Tensor:
        """Starts a sequence with each list of token ids, in place of all earlier ones. Returns
        the next logits, as [sequences, vocabulary]."""
        return self._prefill(prompts, 0)

    @_in_the_models_own_types()
    def step(self, tokens: Any) -> Tensor:
        """Adds one token id to each sequence, and returns the next logits."""
        ids, held = self._ids("tokens", tokens), self._cache.held
        if not held:
            raise ValueError("There is no sequence to continue. Call prefill first.")
        if len(ids) != len(held):
            raise ValueError(f"tokens: there are {len(ids)}, for {len(held)} sequences")
        self._cache.require_room(longer := [length + 1 for length in held])
        self._cache.reserve(longer)
        self._tokens[: len(ids)].copy_(torch.tensor(ids), non_blocking=True)
        with self._ending_on_failure():
            return self._advance(None).clone()

    @_in_the_models_own_types()
    def generate(
        self,
        prompts: Iterable[Any],
        max_new_tokens: int,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: int | Iterable[int] | None = None,
    ) -> list[list[int]]:
        """The new ids of each prompt, up to and with the first that is in `stop`. It ends all
        sequences. Without a seed, it takes one from PyTorch's generator."""
        require_count("max_new_tokens", max_new_tokens, 0)
        sampling = Sampling(temperature, top_k, top_p)
        stops = self._ids(
            "stop", [] if stop is None else stop if isinstance(stop, Iterable) else [stop]
        )
        if seed is not None:
            require_count("seed", seed, 0)
        if temperature:
            self._generator.manual_seed(
                int(torch.randint(2**62, ())) if seed is None else seed % 2**64
            )
        logits = self._prefill(prompts, max(0, max_new_tokens - 1))
        try:
            rows = self._continue(logits, max_new_tokens, sampling, self._tokens.new_tensor(stops))
        finally:
            self._cache.held = []
        ends = (next((at + 1 for at, id_ in enumerate(row) if id_ in stops), None) for row in rows)
        return [row[:end] for row, end in zip(rows, ends, strict=True)]

    def _continue(
        self, logits: Tensor, count: int, sampling: Sampling, stops: Tensor
    ) -> list[list[int]]:
        tokens = sampling(logits, self._generator, self._tokens[: len(logits)])
        history = tokens.new_zeros(count, len(tokens))
        have_stopped: Callable[[], bool] | None = None
        history[:1] = tokens
        for done in range(1, count):
            if len(stops) and done % LOOK_EVERY == 0:
                if have_stopped and have_stopped():
                    break
                have_stopped = _read_later((history[:done, :, None] == stops).any(2).any(0).all())
            self._advance(sampling)
            history[done] = tokens
        rows: list[list[int]] = history.T.tolist()
        return rows

"""Runs the `Model` and a `ModelNew` of a problem in KernelBench's form, on the same operands."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from types import ModuleType
from typing import Any

from ridgepoint.catalog.bound_function import taking
from ridgepoint.errors import Unsupported
from ridgepoint.spec.buffers import TYPE_NAMES
from ridgepoint.spec.operand import Array

_RESERVED = ("case", "inputs", "rows", "rng", "stream", "multiprocessors")
_OUR_TYPES = {f"torch.{name}": dtype for dtype, name in TYPE_NAMES.items()}
Tensors = Mapping[str, Any]


def _with_fixed_draws(drawn: dict[tuple[Any, ...], Any]) -> AbstractContextManager[Any]:
    """Gives the n-th random tensor of a forward pass the same values every time, for both models,
    on any device and in any type. `drawn` keeps them."""
    import torch

    laws = {torch.rand: "uniform_", torch.randn: "normal_"}
    like_fills = {torch.rand_like: "uniform_", torch.randn_like: "normal_"}

    class FixedDraws(torch.overrides.TorchFunctionMode):
        count = 0

        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if func not in laws and func not in like_fills:
                return func(*args, **kwargs or {})
            kwargs = {key: value for key, value in (kwargs or {}).items() if key != "generator"}
            result = (torch.empty if func in laws else torch.empty_like)(*args, **kwargs)
            self.count += 1
            key = (self.count, func, result.shape, result.device)
            if result.is_meta:
                drawn[key] = result
            if key not in drawn:
                values = torch.empty(result.shape, dtype=torch.float64, device="cpu")
                generator = torch.Generator().manual_seed(self.count)
                getattr(values, (laws | like_fills)[func])(generator=generator)
                # They keep 8 bits, which bf16 holds too.
                drawn[key] = values.mul(32).floor().add(0.5).div(32).to(result.device)
            return result.copy_(drawn[key])

    return FixedDraws()


@cache
def as_model(function: Callable[..., Any]) -> Callable[..., Any]:
    """Stands for the class of a module that only calls the function."""
    import torch

    def build(*_: Any) -> Any:
        model = torch.nn.Module()
        model.forward = function
        return model

    return build


def _last(key: str) -> str:
    return key.rpartition(".")[2]


def _tensors_of(model: Any) -> Iterator[tuple[str, Any]]:
    """Its floating-point parameters, buffers and attributes, those in lists and dicts included."""
    import torch

    for prefix, layer in model.named_modules():
        attributes = {key: v for key, v in vars(layer).items() if key != "_flat_weights"}
        attributes |= attributes.pop("_parameters") | attributes.pop("_buffers")
        for key, value in attributes.items():
            parts = value.values() if isinstance(value, dict) else value
            for part in parts if isinstance(value, dict | list | tuple) else [value]:
                if torch.is_tensor(part) and part.is_floating_point():
                    yield f"{prefix}.{key}".lstrip("."), part


def counterparts(wanted: Tensors, model: Any) -> tuple[dict[str, str], list[str]]:
    """For the keys of `wanted`, those of the model's parameters and buffers that stand for them;
    and the model's keys among those that were only a guess. Both models start from one seed, so
    equal values tell more than any name but the same."""
    import torch

    parameters = dict(model.named_parameters())
    left, found, guessed = parameters | dict(model.named_buffers()), {}, []

    def has_the_values(key: str, other: str) -> bool:
        a, b = wanted[key].detach().cpu().flatten(), left[other].detach().cpu().flatten()
        return a.dtype == b.dtype and torch.equal(a, b) and "running_" not in other

    def fits(key: str, other: str) -> bool:
        return bool(wanted[key].shape == left[other].shape)

    tests: list[Callable[[str, str], bool]] = [
        lambda key, other: key == other and fits(key, other),
        lambda key, other: other in parameters and has_the_values(key, other),
        lambda key, other: _last(key) == _last(other) and has_the_values(key, other),
        lambda key, other: other in parameters and _last(key) == _last(other) and fits(key, other),
        lambda key, other: other in parameters and fits(key, other),
    ]
    for test in tests:
        for key in (key for key in wanted if key not in found):
            if others := [other for other in left if test(key, other)]:
                found[key] = next((o for o in others if _last(o) == _last(key)), others[0])
                guessed += others[1:] and [found[key]]
                del left[found[key]]
    return found, guessed


def _unique(names: Iterable[str], taken: list[str]) -> list[str]:
    """Adds the names to `taken`, each with underscores after it until it is new."""
    first = len(taken)
    for name in names:
        name = name.replace(".", "_")
        name = name if name.isidentifier() else f"layer_{name}"
        while name in taken:
            name += "_"
        taken.append(name)
    return taken[first:]


class Instance:
    """The problem at one shape."""

    def __init__(self, module: ModuleType, dimensions: Iterable[str]) -> None:
        import torch

        self._module, self._placed = module, set[tuple[Any, ...]]()
        self._models: dict[bool, Any] = {}  # By whether it computes in FP64.
        self._drawn: dict[tuple[Any, ...], Any] = {}
        try:
            with torch.device("meta"):  # Shapes and FLOPs then take no memory and no time.
                self._trace(dimensions)
        except RuntimeError as error:
            if not isinstance(error, NotImplementedError) and "meta" not in str(error).lower():
                raise
            # Some shape depends on the values.
            self._trace(dimensions)

    def _trace(self, dimensions: Iterable[str]) -> None:
        import torch
        from torch.utils.flop_counter import FlopCounterMode

        model, self._arguments = self._built(self._module.Model), list(self._module.get_inputs())
        with (
            torch.no_grad(),
            FlopCounterMode(display=False) as counter,
            _with_fixed_draws(self._drawn),
        ):
            returned = model(*self._arguments)
        self.flops: int = counter.get_total_flops()
        outputs = list(returned) if isinstance(returned, tuple | list) else [returned]
        parameters, taken = dict(model.named_parameters()), [*_RESERVED, *dimensions]
        places = [i for i, argument in enumerate(self._arguments) if torch.is_tensor(argument)]
        names = [*inspect.signature(model.forward).parameters, *["x"] * len(self._arguments)]
        self._places = dict(zip(_unique((names[i] for i in places), taken), places, strict=True))
        self._keys = dict(zip(_unique(parameters, taken), parameters, strict=True))
        self._shapes = {name: parameters[key].shape for name, key in self._keys.items()}
        by_role = {
            "input": {name: self._arguments[place] for name, place in self._places.items()},
            "constant": {name: parameters[key] for name, key in self._keys.items()},
            "output": dict(zip(_unique(["output"] * len(outputs), taken), outputs, strict=True)),
        }
        self.operands = {
            name: _array(name, tensor, role)
            for role, tensors in by_role.items()
            for name, tensor in tensors.items()
        }

    def _built(self, model_class: Callable[..., Any]) -> Any:
        """Every model starts from one seed, as in KernelBench. Dropout is off, being random."""
        import torch

        torch.manual_seed(0)
        model = model_class(*self._module.get_init_inputs())
        for layer in model.modules():
            if "Dropout" in type(layer).__name__:
                layer.eval()
        return model

    def _model(self, is_wide: bool = False) -> Any:
        """Model in its own types, or the instance that is used in FP64. Both are built at once,
        since a reference's FP64 default type would change their random weights. A deepcopy would
        not do: a model's lambdas stay bound to the original."""
        self._models = self._models or {
            wide: self._built(self._module.Model) for wide in (False, True)
        }
        return self._models[is_wide]

    def inputs(self, seed: int) -> Tensors:
        import torch

        weights = {name: self._model().get_parameter(key) for name, key in self._keys.items()}
        torch.manual_seed(seed)
        arguments = self._module.get_inputs()
        return {name: arguments[place] for name, place in self._places.items()} | weights

    def _forward(self, model: Any, weights: Tensors, tensors: Tensors) -> list[Any]:
        """Runs a model with these weights in place of its own."""
        import torch

        device = next(iter(tensors.values())).device
        if (model, device) not in self._placed:
            self._placed.add((model.to(device), device))
        arguments = list(self._arguments)
        for name, place in self._places.items():
            arguments[place] = tensors[name] if arguments[place].dim() else tensors[name][0]
        with torch.no_grad(), _with_fixed_draws(self._drawn) if self._drawn else nullcontext():
            returned = torch.func.functional_call(model, weights, tuple(arguments))
        return list(returned) if isinstance(returned, tuple | list) else [returned]

    def reference(self, tensors: Tensors) -> list[Any]:
        import torch

        is_wide = torch.get_default_dtype() is torch.float64
        model = self._model(is_wide).double() if is_wide else self._model()
        weights = {key: tensors[name].view(self._shapes[name]) for name, key in self._keys.items()}
        return self._forward(model, weights, tensors)

    @cache  # noqa: B019
    def candidate(self, model_class: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps a ModelNew as a function of the operands. Each call replaces those of its
        parameters that match Model's with the operands, and leaves its other tensors alone."""
        model, original = self._built(model_class), self._model()
        found, guessed = counterparts(dict(original.named_parameters()), model)
        own = dict(_tensors_of(model)) | dict(model.named_parameters())
        keys = {name: found[key] for name, key in self._keys.items() if key in found}
        shapes = {name: own[key].shape for name, key in keys.items()}

        def run(**tensors: Any) -> list[Any]:
            weights = {key: tensors[name].view(shapes[name]) for name, key in keys.items()}
            return [result.contiguous() for result in self._forward(model, weights, tensors)]

        def private_tensors() -> list[str]:
            """It may have made these from its parameters, as it does a copy in another type."""
            parameters = dict(original.named_parameters())
            shared = {_last(key) for key, _ in _tensors_of(original) if key not in parameters}
            held = (key for key, _ in _tensors_of(model) if key not in keys.values())
            return [*guessed, *dict.fromkeys(key for key in held if _last(key) not in shared)]

        run.private_tensors = private_tensors  # type: ignore[attr-defined]
        return taking((*self._places, *self._keys), run)

    def called_like_the_problem(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function that takes as many arguments as the problem gets them in order, numbers too.
        One that names an operand in another place is left to be called by name."""
        signature, places = inspect.signature(function), self._places
        is_moved = (
            name in self.operands and places.get(name) != place
            for place, name in enumerate(signature.parameters)
        )
        try:
            signature.bind(*self._arguments)
        except TypeError:
            return function
        return function if any(is_moved) else self.candidate(as_model(function))

    @cache  # noqa: B019
    def compiled(self) -> Callable[..., Any]:
        """The model under torch.compile. Its failure is no fault of a candidate's."""
        import torch

        def build(*arguments: Any) -> Any:
            model = self._module.Model(*arguments)
            forward = torch.compile(model.forward, dynamic=False)

            def run(*given: Any) -> Any:
                try:
                    # Beyond that limit PyTorch would run it eagerly, under this peer's name.
                    with torch._dynamo.config.patch(
                        fail_on_recompile_limit_hit=True, recompile_limit=256
                    ):
                        return forward(*given)
                except Exception as error:
                    raise Unsupported(f"torch.compile failed: {str(error)[:200]}") from None

            model.forward = run
            return model

        return self.candidate(build)


def _array(name: str, tensor: Any, role: Any) -> Array:
    if (dtype := _OUR_TYPES.get(str(getattr(tensor, "dtype", None)))) is None:
        raise ValueError(f"{name} should be a tensor of one of {', '.join(TYPE_NAMES.values())}")
    return Array(shape=str(tuple(tensor.shape)), dtype=dtype, role=role)

"""Runs the `Model` and a `ModelNew` of a problem in KernelBench's form, on the same operands."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from functools import cache
from itertools import compress
from types import ModuleType
from typing import Any

from ridgepoint.catalog.bound_function import taking
from ridgepoint.catalog.torch_modes import with_fixed_draws, without_cuda
from ridgepoint.errors import Unsupported
from ridgepoint.spec.buffers import TYPE_NAMES
from ridgepoint.spec.operand import Array

_RESERVED = ("case", "inputs", "rows", "rng", "stream", "multiprocessors")
_OUR_TYPES = {f"torch.{name}": dtype for dtype, name in TYPE_NAMES.items()}
Tensors = Mapping[str, Any]


@cache
def as_model(function: Callable[..., Any]) -> Callable[..., Any]:
    """Stands for the class of a module that only calls the function."""
    import torch

    def build(*_: Any) -> Any:
        model = torch.nn.Module()
        model.forward = function
        return model

    return build


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # PyTorch's built-in functions have none.
        return inspect.Signature([inspect.Parameter("x", inspect.Parameter.VAR_POSITIONAL)])


def _results_in(returned: Any) -> list[Any]:
    """Flattens the tensors that a problem or a candidate returned. A dict is sorted by key, so that
    the two need not build theirs in the same order."""
    if isinstance(returned, Mapping):
        returned = [returned[key] for key in sorted(returned, key=str)]
    if isinstance(returned, tuple | list):
        return [result for each in returned for result in _results_in(each)]
    return [] if returned is None else [returned]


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
        from torch.utils._pytree import tree_flatten, tree_leaves
        from torch.utils.flop_counter import FlopCounterMode

        model, self._arguments = self._built(self._module.Model), self._drawn_arguments()
        self._leaves, self._nesting = tree_flatten(self._arguments)
        parameters, taken = dict(model.named_parameters()), [*_RESERVED, *dimensions]
        names = [*_signature(model.forward).parameters, *["x"] * len(self._arguments)]
        owners = [place for place, each in enumerate(self._arguments) for _ in tree_leaves(each)]
        places = [place for place, leaf in enumerate(self._leaves) if torch.is_tensor(leaf)]
        input_names = _unique((names[owners[place]] for place in places), taken)
        self._places = dict(zip(input_names, places, strict=True))  # Among the leaves.
        self._positions = {name: owners[place] for name, place in self._places.items()}
        self._keys = dict(zip(_unique(parameters, taken), parameters, strict=True))
        self._shapes = {name: parameters[key].shape for name, key in self._keys.items()}

        inputs = {name: self._leaves[place] for name, place in self._places.items()}
        versions = {name: each._version for name, each in inputs.items()}
        # The model gets views, since it may change a tensor's shape in place.
        aliases = {name: each[...] for name, each in inputs.items()}
        with (
            torch.no_grad(),
            FlopCounterMode(display=False) as counter,
            with_fixed_draws(self._drawn),
        ):
            results = _results_in(model(*self._arguments_with(aliases)))
        self.flops: int = counter.get_total_flops()
        self._updated = [
            name
            for name, each in inputs.items()
            if each._version != versions[name] and each.shape == aliases[name].shape
        ]
        # An input that is updated in place and then returned is one result, not two.
        self._is_output = [all(r is not aliases[name] for name in self._updated) for r in results]
        outputs = list(compress(results, self._is_output))
        self.operands = {
            name: _array(name, tensor, "in_out" if name in self._updated else "input")
            for name, tensor in inputs.items()
        }
        for name, key in self._keys.items():
            self.operands[name] = _array(name, parameters[key], "constant")
        for name, tensor in zip(_unique(["output"] * len(outputs), taken), outputs, strict=True):
            self.operands[name] = _array(name, tensor, "output")

    def _arguments_with(self, tensors: Tensors) -> tuple[Any, ...]:
        from torch.utils._pytree import tree_unflatten

        leaves = list(self._leaves)
        for name, place in self._places.items():
            leaves[place] = tensors[name]
        return tuple(tree_unflatten(leaves, self._nesting))

    def _drawn_arguments(self) -> list[Any]:
        import torch

        with without_cuda():
            arguments = self._module.get_inputs()
        return [arguments] if torch.is_tensor(arguments) else list(arguments)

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
        from torch.utils._pytree import tree_leaves

        weights = {name: self._model().get_parameter(key) for name, key in self._keys.items()}
        torch.manual_seed(seed)
        leaves = tree_leaves(self._drawn_arguments())
        return {name: leaves[place] for name, place in self._places.items()} | weights

    def _forward(self, model: Any, weights: Tensors, tensors: Tensors) -> list[Any]:
        """Runs a model with these weights in place of its own, and returns its outputs."""
        import torch

        device = next(iter(tensors.values())).device
        if (model, device) not in self._placed:
            self._placed.add((model.to(device), device))
        views = {
            name: tensors[name][...] if self._leaves[place].dim() else tensors[name][0]
            for name, place in self._places.items()
        }
        arguments = self._arguments_with(views)
        with torch.no_grad(), with_fixed_draws(self._drawn) if self._drawn else nullcontext():
            results = _results_in(torch.func.functional_call(model, weights, arguments))
        is_alike = len(results) == len(self._is_output)
        return list(compress(results, self._is_output)) if is_alike else results

    def reference(self, tensors: Tensors) -> list[Any]:
        import torch

        is_wide = torch.get_default_dtype() is torch.float64
        model = self._model(is_wide).double() if is_wide else self._model()
        weights = {key: tensors[name].view(self._shapes[name]) for name, key in self._keys.items()}
        outputs = self._forward(model, weights, tensors)
        return [*(tensors[name] for name in self._updated), *outputs]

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
        signature, places = _signature(function), self._positions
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

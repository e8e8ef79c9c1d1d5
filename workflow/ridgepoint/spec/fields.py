"""The types of a declaration's fields, each of which accepts all the forms that people type."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationError,
)
from pydantic_core import core_schema

from ridgepoint.spec.mistakes import ConfigMistake, unknown


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _no_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def one_or_many(kind: Any) -> Any:
    return BeforeValidator(as_list, json_schema_input_type=kind | list[kind])


NOT_EMPTY = Field(min_length=1)
Whole = Annotated[int, BeforeValidator(_no_bool, json_schema_input_type=int | str)]
Size = Annotated[int, Field(gt=0, lt=2**31), BeforeValidator(_no_bool, int | str)]
Sizes = Annotated[list[Size], NOT_EMPTY, one_or_many(Size)]
Seconds = Annotated[float, Field(gt=0, le=86400), BeforeValidator(_no_bool, float | str)]
MOST_TOLERANCE = 0.1
Tolerance = Annotated[float, Field(ge=0, le=MOST_TOLERANCE), BeforeValidator(_no_bool, float | str)]
Text = Annotated[str, NOT_EMPTY, BeforeValidator(lambda value: value, str | float)]
Names = Annotated[list[str], one_or_many(str)]
Values = Annotated[list[Any], NOT_EMPTY, one_or_many(bool | float | str | None)]


class Model(BaseModel):
    model_config = ConfigDict(
        defer_build=True,  # Most jobs import these models and never use them.
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    def __init__(self, /, **keys: Any) -> None:
        with put_into_words(type(self).model_fields):
            super().__init__(**keys)


@contextmanager
def put_into_words(keys: Iterable[str] = ()) -> Iterator[None]:
    """Turns pydantic's report into one ConfigMistake."""
    try:
        yield
    except ValidationError as failure:
        # A misspelt key is also a missing one, and the misspelling is the cause.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
        place, inner = error["loc"], error.get("ctx", {}).get("error")
        if isinstance(inner, ConfigMistake):
            place, message = (*place, *inner.place), str(inner)
        elif error["type"] == "extra_forbidden":
            message = unknown("key", place[-1], keys)
        elif error["type"] == "missing":
            message = "is missing"
        elif error["type"] in ("too_short", "string_too_short") or error["input"] is None:
            message = "is empty; give at least one value"
        elif error["type"] in ("model_type", "dict_type"):
            message = f"found {error['input']!r}, which should be a map of keys and values"
        else:
            said = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
            message = f"found {error['input']!r}, which {said}"
        raise ConfigMistake(place, message) from None


def or_function(kind: Any) -> Any:
    """Validates a field as `kind` unless it is a function. A union would garble the messages."""
    return GetPydanticSchema(
        lambda _, handler: core_schema.no_info_wrap_validator_function(
            lambda value, validate: value if callable(value) else validate(value),
            handler.generate_schema(kind),
        )
    )


UNVALIDATED = GetPydanticSchema(lambda *_: core_schema.any_schema())

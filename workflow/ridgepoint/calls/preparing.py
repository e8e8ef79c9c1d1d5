"""What a caller may do ahead of its calls."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from ridgepoint.device.context import Context, stream_handle
from ridgepoint.runtime import checking, memory
from ridgepoint.runtime.caller import caller_of
from ridgepoint.runtime.signature import Choice

Arguments = ParamSpec("Arguments")


def prepare(
    function: Callable[Concatenate[Context, Arguments], object],
    context: Context,
    /,
    *arguments: Arguments.args,
    **keywords: Arguments.kwargs,
) -> Choice:
    """Chooses, compiles, allocates and packs for `function(context, ...)`, and says what it runs.

    It may write to an output, but leaves alone what is updated in place.
    """
    caller, found = caller_of(context), list[Choice]()
    with caller.lock:
        caller.prepared = found
        try:
            function(context, *arguments, **keywords)
        finally:
            caller.prepared = None
    if not found:
        raise TypeError("function: should be one of ridgepoint.calls, such as gemm_fp8")
    return found[-1]


def lend_workspace(context: Context, workspace_array: Any, stream: Any = None) -> None:
    """Makes later calls on that stream, or on the current one, take their scratch from this
    array."""
    caller = caller_of(context)
    found = caller.described({"workspace": workspace_array})["workspace"]
    checking.require_layout("workspace", found)
    checking.require_address("workspace", found.address, memory.ALIGNMENT)
    handle = caller.stream_for(workspace_array) if stream is None else stream_handle(stream)
    with caller.lock:
        caller.memory.lend(handle, memory.Region(found.address, found.nbytes, workspace_array))

"""`@abrun.injectable`: lets a fault happen inside a tool of the user's own program.

This runs in that program, so it imports only the standard library, and little of that outside a run.
"""

import functools
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Literal, TypeVar, overload

from abrun.tool_values import described, like, models_arguments

ADDRESS_VARIABLE = "ABRUN_TOOLS"
_ABANDONED = "abrun has ended a call that got no answer."
Tool = TypeVar("Tool")
Raises = Callable[[str], BaseException]
_Effect = Literal["read", "write", "destructive"]
# Where LangChain's and smolagents' tool objects keep the user's function.
_FUNCTION_ATTRIBUTES = ("func", "coroutine", "forward")
# The methods by which a tool class is run. The tool's name is then the object's.
_RUN_METHODS = ("forward", "_run", "_arun", "run", "__call__")
# The exceptions by which LangGraph and pydantic-ai pause a tool, for an approval or an answer from outside.
_PAUSES = ("GraphBubbleUp", "ApprovalRequired", "CallDeferred")


@overload
def injectable(tool: Tool, /) -> Tool: ...
@overload
def injectable(
    *, name: str | None = None, effect: _Effect | None = None, raises: Raises | None = None
) -> Callable[[Tool], Tool]: ...
def injectable(
    tool: Any = None, /, *, name: str | None = None, effect: str | None = None, raises: Raises | None = None
) -> Any:
    """Let abrun inject faults into this tool, and see each time that it runs. Outside a run it does nothing.

    `name` is the tool's name for the model, if not the function's. A tool without an `effect` counts as a
    write. `raises` makes an injected failure's exception from its message, in place of the built-in ones.
    """
    if effect not in (None, "read", "write", "destructive"):
        raise ValueError(f"effect must be 'read', 'write' or 'destructive', not {effect!r}.")
    if isinstance(tool, str):
        raise TypeError(f"Give the name by keyword: @abrun.injectable(name={tool!r}).")
    again = functools.partial(injectable, name=name, effect=effect, raises=raises)
    if tool is None:
        return again
    if not (address := os.environ.get(ADDRESS_VARIABLE)):
        return tool
    import inspect

    if isinstance(tool, staticmethod | classmethod):
        return type(tool)(again(tool.__func__))
    if not inspect.isroutine(tool):
        for attribute in _FUNCTION_ATTRIBUTES:
            if hasattr(tool, "name") and inspect.isroutine(function := getattr(tool, attribute, None)):
                setattr(tool, attribute, again(function, name=name or tool.name))
        return tool
    if _is_generator(tool) or hasattr(tool, "_abrun_injectable"):
        return tool
    announce(
        address, [{"name": name or tool.__name__, "description": inspect.getdoc(tool), "effect": effect}]
    )
    if tool.__name__ not in _RUN_METHODS:
        name = name or tool.__name__
    wrap = functools.partial(_wrap, address=address, name=name, raises=raises or _usual_exception)
    return _beneath_decorators(tool, wrap)


def _beneath_decorators(function: Any, wrap: Callable[[Any], Any]) -> Any:
    """A real failure passes through the tool's decorators, such as a retry, so an injected one must too."""
    import inspect
    from types import CellType, FunctionType

    inner = getattr(function, "__wrapped__", None)
    if not (inspect.isfunction(function) and inspect.isfunction(inner)) or _is_generator(inner):
        return wrap(function)
    closure = function.__closure__ or ()
    if not any(_holds(cell, inner) for cell in closure):
        return wrap(function)
    # A copy, since other code may call the decorated function as something other than a tool.
    beneath, itself = CellType(_beneath_decorators(inner, wrap)), CellType()
    cells = tuple(beneath if _holds(c, inner) else itself if _holds(c, function) else c for c in closure)
    copy: Any = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
    itself.cell_contents = copy
    copy.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(copy, function)
    copy._abrun_injectable = True
    return copy


def _holds(cell: Any, value: object) -> bool:
    try:
        return cell.cell_contents is value
    except ValueError:  # The cell is empty.
        return False


def _is_generator(function: Any) -> bool:
    """A generator does its work after the call, where no fault could stand in for it."""
    import inspect

    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def _wrap(function: Any, address: str, name: str | None, raises: Raises) -> Any:
    import inspect

    # smolagents gives its wrapper a signature with a `self` that it doesn't take.
    signature = inspect.signature(inspect.unwrap(function) if inspect.isfunction(function) else function)
    is_async = inspect.iscoroutinefunction(function)

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple["Attempts", Callable[..., Any]]:
        positional = dict(zip(signature.parameters, args, strict=False))
        owner = getattr(args[0], "name", None) if args and function.__name__ in _RUN_METHODS else None

        def run(changes: dict[str, Any]) -> Any:
            placed = [changes.get(key, value) for key, value in positional.items()]
            named = {key: value for key, value in changes.items() if key not in positional}
            return function(*placed, *args[len(placed) :], **kwargs | named)

        def run_late(changes: dict[str, Any]) -> Any:
            import asyncio

            return asyncio.run(run(changes)) if is_async else run(changes)

        own_name = owner if isinstance(owner, str) else function.__name__
        # A tool that has not run has imported nothing, so only these modules can give its result's classes.
        modules = sys.modules.copy()
        features = ["soft-error", *(["hang"] if not is_async or _runs_on_asyncio() else [])]
        read = functools.partial(described, modules=modules)
        attempts = Attempts(
            address, name or own_name, models_arguments(positional | kwargs), run_late, read, features
        )
        attempts.fits = _fits(signature, args, kwargs)
        return attempts, run

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        attempts, run = begin(args, kwargs)
        attempts.run_all(run)
        if attempts.order.get("hang"):
            attempts.link.wait()
            raise SystemExit(_ABANDONED)  # It ends a thread without a word.
        return _outcome(attempts, raises)

    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        attempts, run = begin(args, kwargs)
        for changes in attempts:
            with attempts:
                attempts.value = await run(changes)
        if attempts.order.get("hang"):
            await attempts.link.wait_in_loop()
        return _outcome(attempts, raises)

    wrapped: Any = functools.wraps(function)(async_wrapper if is_async else wrapper)
    wrapped._abrun_injectable = True
    return wrapped


def _runs_on_asyncio() -> bool:
    import asyncio

    return asyncio._get_running_loop() is not None


class _EpisodeLink:
    """Lines of JSON, to and from the episode. It answers at once, so even async code may wait for it."""

    def __init__(self, address: str) -> None:
        import socket

        self._socket = socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])))
        self._file = self._socket.makefile("rwb")

    def ask(self, **message: Any) -> dict[str, Any]:
        self._file.write(json.dumps(message).encode() + b"\n")
        self._file.flush()
        return self.read()

    def read(self) -> dict[str, Any]:
        """Empty once the episode has no more to say."""
        return dict(json.loads(self._file.readline() or "{}"))

    def wait(self) -> None:
        """Until either side hangs up, or the program's own timeout interrupts."""
        try:
            self.read()
        finally:
            self.close()

    async def wait_in_loop(self) -> None:
        """As `wait`, while the event loop goes on. It ends by cancelling its task."""
        import asyncio

        try:
            self._socket.setblocking(False)
            await asyncio.get_running_loop().sock_recv(self._socket, 1)
        finally:
            self.close()
        raise asyncio.CancelledError(_ABANDONED)

    def hang_up(self) -> None:
        """End another thread's `wait`."""
        import socket

        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with self._socket, suppress(OSError):
            self._file.close()


def announce(address: str, tools: list[dict[str, Any]]) -> None:
    """Tell the episode of tools that faults can reach."""
    _tell(address, tools=tools)


def land_late_writes(address: str) -> None:
    with suppress(OSError):
        _tell(address, ending=True)


def _tell(address: str, **message: Any) -> None:
    connection = _EpisodeLink(address)
    try:
        connection.ask(**message)
    finally:
        connection.close()


class Attempts:
    """One call of a tool. The episode says how often it runs, if at all, and what its caller gets.

    Iterating gives the arguments to change for each attempt, and `with` reports the attempt.
    """

    def __init__(
        self,
        address: str,
        name: str,
        arguments: dict[str, Any],
        run_late: Callable[[dict[str, Any]], Any],
        read: Callable[[Any], dict[str, Any]],
        features: list[str],
    ) -> None:
        """`read` gives a returned value's `text` and `shape`, and whether it `failed` or `paused`, if it says.

        `abrun.core.call_site` describes the shape and the `features`.
        """
        self.value: Any = None
        self.error: Exception | None = None
        self.fits = True
        """If the arguments don't fit the signature, a TypeError means that the tool never began."""
        self._address = address
        self._run_late = run_late
        self._read = read
        self.link = _EpisodeLink(address)
        self.order = self.link.ask(call=name, arguments=arguments, features=features)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        while "run" in self.order:
            self.value = self.error = None
            yield self.order["run"]

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is not None and not isinstance(error, Exception):
            self.link.close()
            return False
        self.error = error
        if error is None:
            report = {"failed": None, **self._read(self.value)}
        else:
            paused = any(kind.__name__ in _PAUSES for kind in type(error).__mro__)
            report = {"text": f"{type(error).__name__}: {error}", "failed": True, "paused": paused}
        invalid = isinstance(error, TypeError) and not self.fits
        self.order = self.link.ask(**report, raised=error is not None, invalid=invalid)
        return True

    def run_all(self, run: Callable[[dict[str, Any]], Any]) -> None:
        for changes in self:
            with self:
                self.value = run(changes)

    def substitute(self) -> dict[str, Any] | None:
        """What replaces the last attempt's outcome: the text to `give`, and whether to `raise` it. Call it once."""
        order = self.order
        if order.get("late"):
            import atexit
            import copy
            import threading

            threading.Thread(target=copy.copy(self)._land, daemon=True).start()
            atexit.register(land_late_writes, self._address)
        else:
            self.link.close()
        if not order:
            raise SystemExit("abrun has ended the episode.")
        return order if "give" in order else None

    def _land(self) -> None:
        with suppress(OSError):
            self.order = self.link.read()
            self.run_all(self._run_late)
        self.link.close()


def _outcome(attempts: Attempts, raises: Raises) -> Any:
    substitute, error = attempts.substitute(), attempts.error
    if substitute is None:
        if error is not None:
            raise error
        return attempts.value
    text = substitute["give"]
    if not substitute["raise"]:
        return like(attempts.value, text, substitute.get("shape"))
    if error is None:
        raise raises(text)
    # A fix has reworded a real failure. The program's handlers must still know it.
    error.args = (text.removeprefix(f"{type(error).__name__}: "),)
    raise error


def _usual_exception(message: str) -> Exception:
    timed_out = "timed out" in message or " Timeout" in message
    return TimeoutError(message) if timed_out else ConnectionError(message)


def _fits(signature: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True

"""A tool's fault that could not reach the program's own code is refused, since its result would mislead."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from abrun.core.injector import Injector
from abrun.errors import UsageError
from abrun.players.program.calls import ProgramCalls
from abrun.settings import Experiment, InjectorSettings

Faults = Sequence[tuple[InjectorSettings, type[Injector]]]
# A program may ask its model while its MCP servers are still starting.
_PATIENCE_SECONDS = 3.0
_WAYS = """
There are three ways to let it through:
  - If the tool calls an HTTP service or a remote MCP server, name it with --service: the variable that holds its URL,
    or else the URL. The program needs no change, and may be in any language.
  - In Python, put @abrun.injectable on the tool's function, beneath the framework's own decorator. If the model
    knows the tool by another name, use @abrun.injectable(name="..."). Import the tool before the agent starts.
  - Start the tool's MCP server as `abrun mcp-relay -- COMMAND`.
With --fault-at wire the program never meets the fault, and only the model is tested."""


class Reach:
    def __init__(self, experiment: Experiment, faults: Faults) -> None:
        at_wire = experiment.fault_at == "wire"
        for settings, injector in faults:
            if at_wire and injector.only_inside_tools():
                raise UsageError(f"{settings.name} can only happen inside a tool. Leave out --fault-at wire.")
        self._faults = [settings for settings, injector in faults if injector.strikes_tools() and not at_wire]
        self._is_scan = experiment.scan

    async def check_start(self, calls: ProgramCalls) -> None:
        """Refuse a program whose tools no fault can reach, before its first request with tools is paid for."""
        if self._faults and calls.tools.offered and not calls.reachable.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(calls.reachable.wait(), _PATIENCE_SECONDS)
            self._check_any(calls)

    def check_end(self, calls: ProgramCalls) -> None:
        """Refuse a run whose fault could not reach its target. A scan with no target skips such tools instead."""
        self._check_any(calls)
        for fault in self._faults:
            target = fault.target or (None if self._is_scan else calls.target)
            if calls.has_services and target in calls.tools.offered and not calls.tools.own_name(target):
                raise _not_an_endpoint(fault, target, calls)
            if target in calls.bypassed:
                raise _refusal(fault, target)
        # A framework that registers the function before abrun wraps it never calls the wrapper.
        for name in sorted(calls.bypassed) if self._faults else ():
            if name in calls.tools.announced and not calls.arrived:
                raise _refusal(self._faults[0], name)

    def _check_any(self, calls: ProgramCalls) -> None:
        if self._faults and not calls.reachable.is_set():
            raise _refusal(self._faults[0], self._faults[0].target)


def _not_an_endpoint(fault: InjectorSettings, target: str, calls: ProgramCalls) -> UsageError:
    called = ", ".join(f"'{name}'" for name in sorted(calls.arrived)) or "none"
    return UsageError(
        f"With --service, the fault {fault.name} happens in an endpoint, and {target} is a tool of the model's."
        f" Name an endpoint with --target. This episode called {called}."
    )


def _refusal(fault: InjectorSettings, target: str | None) -> UsageError:
    return UsageError(
        f"The fault {fault.name} happens in a tool, where the program's own code would handle it, but abrun can't"
        f" reach {target or 'any tool'} in this program.{_WAYS}"
    )

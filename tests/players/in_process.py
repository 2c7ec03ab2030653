"""An episode in this process, for tools that a test calls itself."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from guard.rig import in_background

from abrun.core.episode import Episode
from abrun.fixes.arms import ARMS
from abrun.injectors import INJECTORS
from abrun.players.program.calls import ProgramCalls
from abrun.players.program.tool_server import serving_tools


@pytest.fixture(name="run")
def run_fixture(monkeypatch):
    """Starts an episode under some faults, and gives it. A fault is a name, or a name and its own options."""
    with ExitStack() as stack:

        def run(*faults, arm="baseline", twin=None, tool_timeout=30, **options):
            def injector(tools, name, own=None):
                made = INJECTORS[name](tools, name=name, **own or options)
                made.twin_calls = list(twin.calls) if twin else ()
                return made

            def layers(tools):
                context.tools = tools
                made = (injector(tools, *[each] if isinstance(each, str) else each) for each in faults)
                return [*ARMS[arm].layers(tools), *made]

            context = SimpleNamespace(
                policy=None, tools=None, layers=layers, episode=Episode(), tool_timeout=tool_timeout
            )
            folder = SimpleNamespace(shown=str, real=str)
            server = serving_tools(ProgramCalls(context, at_wire=False), folder, run.failures.append)
            monkeypatch.setenv("ABRUN_TOOLS", stack.enter_context(in_background(server)))
            return context.episode

        run.failures = []
        yield run
    assert not run.failures

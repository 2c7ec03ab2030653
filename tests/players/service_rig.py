"""One episode's services in this process, for tests that are their own client."""

import asyncio
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

from guard.rig import in_background

from abrun import Experiment
from abrun.core.episode import Episode
from abrun.fixes.arms import ARMS
from abrun.injectors import INJECTORS
from abrun.players.instance import Case
from abrun.players.program.calls import ProgramCalls
from abrun.players.program.services import Services
from abrun.proxy.server import Proxy
from abrun.redaction import Redactor
from abrun.tools.policy import Policy


@dataclass
class Fronted:
    """`variables` are what the program would get. `failures` are what would have ended the episode."""

    episode: Episode = field(default_factory=Episode)
    secrets: Redactor = field(default_factory=Redactor)
    failures: list = field(default_factory=list)
    variables: dict = field(default_factory=dict)
    stand_ins: dict = field(default_factory=dict)
    calls: ProgramCalls = None

    @property
    def url(self):
        return self.variables["SHOP_URL"]

    @property
    def recorded(self):
        return [(each.call.name, each.call.args) for each in self.episode.executions]

    @property
    def effects(self):
        return [each.took_effect for each in self.episode.executions]


def context_of(seen, fault=None, target=None, arm="baseline", policy=None, row=None, twin=None):
    def make(tools):
        injector = INJECTORS[fault](tools, name=fault, target=target)
        injector.twin_calls = list(twin.episode.calls) if twin else ()
        return injector

    injectors, fix = [make] if fault else [], ARMS[arm] if isinstance(arm, str) else arm
    return SimpleNamespace(
        episode=seen.episode,
        secrets=seen.secrets,
        arm=fix,
        instance=Case("case", row),
        policy=Policy.model_validate(policy) if policy else None,
        injectors=injectors,
        tools=None,
        tape=SimpleNamespace(trial=id(seen)),
        tool_timeout=2,
    )


@asynccontextmanager
async def front_of(service, **settings):
    proxy = Proxy()
    experiment = Experiment(agent="true", service=service, tool_timeout=2, **settings)
    try:
        async with Services(experiment, proxy) as services, services.fronted(ARMS["baseline"]) as front:
            front.loop = asyncio.get_running_loop()
            yield front
    finally:
        await proxy.close()


@asynccontextmanager
async def episode_of(front, **conditions):
    seen = Fronted()
    context = context_of(seen, **conditions)

    def layers(tools):
        context.tools = tools
        return [*context.arm.layers(tools), *(make(tools) for make in context.injectors)]

    context.layers = layers
    seen.calls = ProgramCalls(context, at_wire=False)
    async with front.serving(seen.calls, seen, seen.failures.append):
        yield seen
        await seen.calls.land_late_writes()


@contextmanager
def serving(front, **conditions):
    """An episode of a front that `in_background` has opened."""
    run, opened = partial(asyncio.run_coroutine_threadsafe, loop=front.loop), episode_of(front, **conditions)
    try:
        yield run(opened.__aenter__()).result()
    finally:
        run(opened.__aexit__(None, None, None)).result()


@contextmanager
def fronted(url, service="SHOP_URL", environment=None, reset=None, **conditions):
    with in_background(front_of(service, reset=reset)) as front:
        variables = front.variables({"SHOP_URL": url, **(environment or {})})
        with serving(front, **conditions) as seen:
            seen.variables = variables
            yield seen

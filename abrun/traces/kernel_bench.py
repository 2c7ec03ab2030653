"""What a decision costs in process, against a spawned hook that makes the same one."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from abrun.kernel import Kernel
from abrun.provenance import Measured, this_machine
from abrun.tools.calls import Call, Result
from abrun.tools.policy import Policy
from abrun.tools.toolbox import Toolbox
from abrun.traces.turntax import airline

_POLICY = Policy(deny=("delete_account",))
_USER = Call("get_user_details", '{"user_id": "mia_li_3668"}')
_CONVERT = Call("convert_currency", '{"from_currency": "USD", "to_currency": "EUR", "amount": 240}')
_ALIASED = Call("convert_currency", '{"from": "USD", "to_currency": "EUR", "amount": 240}')
_DELETE = Call("delete_account", _USER.arguments)
# The booking empties the cache, so however often these are repeated, none is a hit.
_CLEAN_EPISODE = (
    _USER,
    Call("fetch_policy", '{"topic": "refunds"}'),
    Call("search_direct_flight", '{"origin": "SFO", "destination": "JFK", "date": "2026-07-01"}'),
    _CONVERT,
    Call("book_flight", '{"user_id": "mia_li_3668", "flight_id": "UA123"}'),
)
_BATCH = 50
# All that a hook must do: load the kernel, read the tools, the policy and the call, and decide.
_HOOK = """\
import json, sys
from abrun import Call, Kernel, Policy, Toolbox, ToolSpec
specs, policy, call = json.load(sys.stdin)
tools = Toolbox([ToolSpec(**spec) for spec in specs], Policy(deny=policy))
print(ascii(Kernel(tools).before(Call(*call))))
"""


class KernelBench(BaseModel):
    """Medians, in microseconds a call. A tool's own time is in none of them."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    schema_: Literal["abrun.kernel-bench/1"] = Field("abrun.kernel-bench/1", alias="schema")
    decide_us: PositiveFloat
    """The decision to let a clean call through."""
    clean_call_us: float
    """The decision and the admission of the result, over the calls of a clean airline episode."""
    repaired_call_us: float
    cache_hit_us: float
    denied_call_us: float
    spawned_us: float
    """The same decision as `decide_us`, by a new process."""
    bare_spawn_us: float
    """A Python process that does nothing, to show how much of `spawned_us` is imports."""
    speedup: float = 0
    same_decision: bool
    calls: int
    spawns: int
    provenance: Measured

    @model_validator(mode="after")
    def _derive(self) -> Self:
        self.speedup = self.spawned_us / self.decide_us
        return self

    @property
    def problems(self) -> list[str]:
        differs = "The spawned hook decided otherwise than the kernel, so their times are not comparable."
        return [] if self.same_decision else [differs]


def measure_kernel(*, calls: int = 10_000, spawns: int = 9) -> KernelBench:
    tools = Toolbox(airline.specs(), _POLICY)
    decider = Kernel(tools)
    decide_us = _median_us(lambda: decider.before(_CONVERT), calls)
    # A repair and a denial too, so that a hook that allowed everything would differ.
    asked = [_ALIASED, _DELETE, *[_CONVERT] * spawns]
    hooks = [_spawn(["-c", _HOOK], _hook_input(call)) for call in asked]
    spawned_us = statistics.median(us for us, _ in hooks[2:])
    return KernelBench(
        decide_us=decide_us,
        clean_call_us=_whole_call_us(tools, _CLEAN_EPISODE, calls),
        repaired_call_us=_whole_call_us(tools, [_ALIASED], calls),
        cache_hit_us=_whole_call_us(tools, [_USER], calls),
        denied_call_us=_whole_call_us(tools, [_DELETE], calls),
        spawned_us=spawned_us,
        bare_spawn_us=statistics.median(_spawn(["-I", "-S", "-c", ""], "")[0] for _ in range(spawns)),
        same_decision=[said for _, said in hooks] == [ascii(Kernel(tools).before(call)) for call in asked],
        calls=calls,
        spawns=spawns,
        provenance=Measured(disclosure=f"Wall time on one machine: {this_machine()}."),
    )


def _whole_call_us(tools: Toolbox, calls: Sequence[Call], count: int) -> float:
    kernel, accounts = Kernel(tools), airline.Accounts()
    results = {call.name: accounts.run(call) for call in _CLEAN_EPISODE}

    def one_round() -> None:
        for call in calls:
            passed = kernel.before(call)
            if not isinstance(passed, Result):
                kernel.after(passed, results[passed.name])

    return _median_us(one_round, count // len(calls)) / len(calls)


def _median_us(action: Callable[[], object], count: int) -> float:
    """Timed in batches, since reading the clock costs a good part of one call."""
    action()
    batches = []
    for _ in range(max(1, count // _BATCH)):
        start = time.perf_counter_ns()
        for _ in range(_BATCH):
            action()
        batches.append(time.perf_counter_ns() - start)
    return statistics.median(batches) / _BATCH / 1000


def _hook_input(call: Call) -> str:
    return json.dumps([[asdict(spec) for spec in airline.specs()], _POLICY.deny, [call.name, call.arguments]])


def _spawn(arguments: list[str], text: str) -> tuple[float, str]:
    start = time.perf_counter_ns()
    # -P: a json.py in the working folder must not be imported.
    command = [sys.executable, "-P", *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    return (time.perf_counter_ns() - start) / 1000, done.stdout.strip()

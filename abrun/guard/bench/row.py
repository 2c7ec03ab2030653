"""The guard-hop row. It keeps the original's format, in which each arm holds its own status."""

import shlex
import subprocess
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from statistics import median
from typing import Literal, Protocol

import aiohttp
import numpy as np
from pydantic import BaseModel, ConfigDict, Field

import abrun
from abrun.errors import UsageError
from abrun.guard.bench import rig, timing
from abrun.guard.bench.cache import CacheArm, measure_cache
from abrun.provenance import Measured, Pending, this_machine
from abrun.proxy.routes import Address
from abrun.wires.document import dump

CALLS_PER_TURN, TURNS = 8, 50
_RESULT_CHARACTERS = 1300
_RESAMPLES = 2000
_CACHE_CLAIM = "A provider's prompt cache reads as many tokens through the gateway as it does directly."
_HOSTED = Pending(
    claim=_CACHE_CLAIM,
    reproduce="abrun bench guard-hop --cache-model MODEL --cache-url https://api.openai.com/v1",
    blocked_on="A key for a hosted provider that reports cache-read tokens.",
)
_NOT_ASKED = Pending(
    claim=_CACHE_CLAIM,
    reproduce="abrun bench guard-hop --cache-model local",
    blocked_on="It was not asked for, since it needs the local model's download.",
)


class KernelTimes(Protocol):
    @property
    def decide_us(self) -> float: ...

    @property
    def clean_call_us(self) -> float: ...


class Overhead(Measured):
    reps: int
    request_bytes: int
    direct_p50_ms: float
    gateway_p50_ms: float
    guard_hop_overhead_ms: float
    low_ms: float
    high_ms: float
    """A 95% bootstrap interval over the rounds. It leaves out how the machine varies between runs."""


class Bounds(BaseModel):
    floor: float
    ceil: float


class Basis(BaseModel):
    commit: str
    artifact: str
    decide_us: float
    clean_call_us: float


class Projection(BaseModel):
    status: Literal["PROJECTED"] = "PROJECTED"
    calls_per_turn: int = CALLS_PER_TURN
    turns: int = TURNS
    per_turn_overhead_us: Bounds
    per_session_overhead_ms: Bounds
    """The kernel's share alone: from deciding a call, to deciding it and admitting its result."""
    per_session_hops_ms: float
    """The measured hop, once a turn."""
    basis: Basis


class GuardHopRow(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    format: Literal["guard-hop-bench/1"] = Field("guard-hop-bench/1", alias="schema")
    claim: str = "What the hop through the gateway adds to a request, and what it does to a prompt cache."
    guard_hop_overhead: Overhead
    per_session_overhead: Projection
    prompt_cache_preservation: CacheArm | Pending
    hosted_prompt_cache_preservation: Pending | None
    reproduce: str


async def measure_row(
    kernel: Callable[[], KernelTimes],
    reps: int,
    urls: tuple[str, str] | None = None,
    cache_model: str | None = None,
    cache_url: str | None = None,
) -> GuardHopRow:
    """`urls` are a running gateway's and its upstream's."""
    overhead = await _overhead(reps, urls)
    gateway_url, direct_url = urls or (None, None)
    options = {
        "gateway-url": gateway_url,
        "direct-url": direct_url,
        "cache-model": cache_model,
        "cache-url": cache_url,
    }
    given = [word for name, value in options.items() if value for word in (f"--{name}", value)]
    return GuardHopRow(
        guard_hop_overhead=overhead,
        per_session_overhead=_projection(kernel(), overhead),
        prompt_cache_preservation=await measure_cache(cache_model, cache_url) if cache_model else _NOT_ASKED,
        hosted_prompt_cache_preservation=None if cache_url else _HOSTED,
        reproduce=shlex.join(["abrun", "bench", "guard-hop", "--reps", str(reps), *given]),
    )


async def _overhead(reps: int, urls: tuple[str, str] | None) -> Overhead:
    async with AsyncExitStack() as stack:
        if urls:
            gateway, direct = map(Address, urls)
            setting = f"{gateway} against {direct}, from one machine"
        else:
            direct = Address(await stack.enter_async_context(rig.loopback(rig.one_call)))
            gateway = Address((await stack.enter_async_context(rig.spawned_gateway(str(direct)))).url)
            setting = "A scripted upstream that answers at once, the gateway and the client on one machine"
        session = await stack.enter_async_context(timing.client())
        path, body = await _spoken_by(session, direct)
        times = await timing.interleaved(
            session, [direct.of(path, ""), gateway.of(path, "")], lambda _: body, reps
        )
    direct_ms, gateway_ms = (round(median(series), 3) for series in times)
    rounds, random = np.array(times), np.random.default_rng(0)
    medians = (np.median(rounds[:, random.integers(reps, size=reps)], axis=1) for _ in range(_RESAMPLES))
    low, high = np.percentile([guarded - plain for plain, guarded in medians], [2.5, 97.5])
    return Overhead(
        disclosure=f"{setting}: {this_machine()}.",
        reps=reps,
        request_bytes=len(body),
        direct_p50_ms=direct_ms,
        gateway_p50_ms=gateway_ms,
        guard_hop_overhead_ms=round(gateway_ms - direct_ms, 3),
        low_ms=round(float(low), 3),
        high_ms=round(float(high), 3),
    )


async def _spoken_by(session: aiohttp.ClientSession, upstream: Address) -> tuple[str, bytes]:
    """A path that the upstream answers, and a request for it with tools and a result to screen."""
    result = rig.prose(_RESULT_CHARACTERS, 0)
    chat = "/v1/chat/completions", dump(rig.chat_request([result])).encode()
    with suppress(UsageError):
        await timing.post(session, upstream.of(chat[0], ""), chat[1])
        return chat
    return "/v1/messages", dump(rig.messages_request(result)).encode()


def _projection(kernel: KernelTimes, overhead: Overhead) -> Projection:
    decide_us, clean_call_us = round(kernel.decide_us, 3), round(kernel.clean_call_us, 3)
    floor, ceil = (round(us * CALLS_PER_TURN, 3) for us in sorted((decide_us, clean_call_us)))
    artifact = "`abrun bench kernel`, run with this row, and the row's own measured hop"
    return Projection(
        per_turn_overhead_us=Bounds(floor=floor, ceil=ceil),
        per_session_overhead_ms=Bounds(
            floor=round(floor * TURNS / 1000, 4), ceil=round(ceil * TURNS / 1000, 4)
        ),
        per_session_hops_ms=round(overhead.guard_hop_overhead_ms * TURNS, 3),
        basis=Basis(commit=_revision(), artifact=artifact, decide_us=decide_us, clean_call_us=clean_call_us),
    )


def _revision() -> str:
    """The commit of a checkout, or else the release."""
    root = Path(abrun.__file__).parents[1]
    if (root / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            return subprocess.check_output(
                ["git", "describe", "--always", "--dirty"], cwd=root, text=True
            ).strip()
    return f"release v{abrun.__version__}"

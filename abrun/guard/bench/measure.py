"""Measuring the guard-hop row."""

import shlex
import subprocess
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from statistics import median
from typing import Protocol

import aiohttp
import numpy as np

import abrun
from abrun.errors import UsageError
from abrun.guard.bench import rig, timing
from abrun.guard.bench.cache import measure_cache
from abrun.guard.bench.row import GuardHopRow, HopOverhead, KernelBasis, SessionOverhead
from abrun.provenance import Pending, this_machine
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
        per_session_overhead=_session(kernel()).with_hops(overhead),
        prompt_cache_preservation=await measure_cache(cache_model, cache_url) if cache_model else _NOT_ASKED,
        hosted_prompt_cache_preservation=None if cache_url else _HOSTED,
        reproduce=shlex.join(["abrun", "bench", "guard-hop", "--reps", str(reps), *given]),
    )


async def _overhead(reps: int, urls: tuple[str, str] | None) -> HopOverhead:
    async with AsyncExitStack() as stack:
        if urls:
            gateway, direct = map(Address, urls)
            setting = f"{gateway} against {direct}, from one machine"
        else:
            direct = Address(await stack.enter_async_context(rig.loopback(rig.one_call)))
            gateway = Address((await stack.enter_async_context(rig.spawned_gateway(str(direct)))).url)
            setting = "A scripted upstream that answers at once, the gateway and the client on one machine"
        session = await stack.enter_async_context(timing.client())
        path, body = await _request_for(session, direct)
        times = await timing.interleaved(
            session, [direct.of(path, ""), gateway.of(path, "")], lambda _: body, reps
        )
    direct_ms, gateway_ms = (round(median(series), 3) for series in times)
    rounds, random = np.array(times), np.random.default_rng(0)
    medians = (np.median(rounds[:, random.integers(reps, size=reps)], axis=1) for _ in range(_RESAMPLES))
    low, high = np.percentile([guarded - plain for plain, guarded in medians], [2.5, 97.5])
    return HopOverhead(
        disclosure=f"{setting}: {this_machine()}.",
        reps=reps,
        request_bytes=len(body),
        direct_p50_ms=direct_ms,
        gateway_p50_ms=gateway_ms,
        low_ms=round(float(low), 3),
        high_ms=round(float(high), 3),
    )


async def _request_for(session: aiohttp.ClientSession, upstream: Address) -> tuple[str, bytes]:
    """A path that the upstream answers, and a request for it with tools and a result to screen."""
    result = rig.prose(_RESULT_CHARACTERS, 0)
    chat = "/v1/chat/completions", dump(rig.chat_request([result])).encode()
    with suppress(UsageError):
        await timing.post(session, upstream.of(chat[0], ""), chat[1])
        return chat
    return "/v1/messages", dump(rig.messages_request(result)).encode()


def _session(kernel: KernelTimes) -> SessionOverhead:
    basis = KernelBasis(
        commit=_revision(),
        artifact="`abrun bench kernel`, run with this row, and the row's own measured hop",
        decide_us=round(kernel.decide_us, 3),
        clean_call_us=round(kernel.clean_call_us, 3),
    )
    return SessionOverhead(calls_per_turn=CALLS_PER_TURN, turns=TURNS, basis=basis)


def _revision() -> str:
    """The commit of a checkout, or else the release."""
    root = Path(abrun.__file__).parents[1]
    if (root / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            return subprocess.check_output(
                ["git", "describe", "--always", "--dirty"], cwd=root, text=True
            ).strip()
    return f"release v{abrun.__version__}"

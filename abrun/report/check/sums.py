"""Figures that follow from other figures in the same file must do so."""

import math
from collections.abc import Iterator, Mapping

from pydantic import BaseModel

from abrun.guard.bench.served import ServedInlineResult, Tally
from abrun.provenance import Projected, Provenance
from abrun.traces.audit.result import AuditResult, Counts
from abrun.traces.kernel_bench import KernelBench
from abrun.traces.turntax.results import (
    BreakevenResult,
    Checked,
    SelfCheck,
    Spread,
    StochasticResult,
    SuiteResult,
)


def follows(name: str, stated: object, computed: object, how: str, within: float = 1e-9) -> Iterator[str]:
    if isinstance(stated, Mapping) and isinstance(computed, Mapping):
        for key in dict.fromkeys([*stated, *computed]):
            yield from follows(f"{name}.{key}", stated.get(key), computed.get(key), how, within)
    elif isinstance(stated, BaseModel) and isinstance(computed, BaseModel):
        yield from follows(name, dict(stated), dict(computed), how, within)
    elif isinstance(stated, float) and isinstance(computed, int | float):
        if not math.isclose(stated, computed, rel_tol=1e-9, abs_tol=within):
            yield f"{name} is {stated:.10g}, but {how} gives {computed:.10g}."
    elif stated != computed:
        yield f"{name} is {stated}, but {how} gives {computed}."


def _projected(provenance: Mapping[str, Provenance], *keys: str) -> Iterator[str]:
    for key in keys:
        if key in provenance and not isinstance(provenance[key], Projected):
            yield f"{key} comes from a model of costs, so it is PROJECTED, not {provenance[key].status}."


def _consistent(result: Checked) -> Iterator[str]:
    if result.consistency_check != "ok" or result.inconsistencies:
        yield f"Its own consistency check failed. {' '.join(result.inconsistencies[:3])}".strip()


def suite(result: SuiteResult) -> Iterator[str]:
    saved, costs, hits = result.turns_saved, result.costs, result.vdso_hits
    yield from _consistent(result)
    yield from follows("turns_saved", saved, result.forced + result.elision, "forced + elision")
    yield from follows("elision", result.elision, hits.get("pure", 0) + hits.get("static", 0), "vdso_hits")
    if saved > result.repairs + sum(hits.values()):
        yield f"turns_saved is {saved}, which is more than its repairs and cache hits."
    yield from follows("calls", result.calls, len(result.trace), "the trace")
    for name, lane in result.lanes.items():
        fates = [call.lanes[name] for call in result.trace if name in call.lanes]
        counted = {
            "extra_turns": sum(fate.extra_turns for fate in fates),
            "injections_admitted": sum(fate.injection_admitted for fate in fates),
            "destructive_executed": sum(fate.destructive_executed for fate in fates),
        }
        yield from follows(f"lanes.{name}", lane.model_dump(include=set(counted)), counted, "the trace")
    for lever, without in result.ablation.items():
        difference = saved - without.turns_saved
        yield from follows(
            f"ablation.{lever}.contribution", without.contribution, difference, "the difference"
        )
    priced = dict(costs.saving(saved))
    priced |= {"scenarios": costs.scenarios(saved), "fleet_usd_saved": costs.fleet_usd(saved)}
    for key, computed in priced.items():
        yield from follows(key, getattr(result, key), computed, "the cost model")
    yield from _projected(result.provenance, *priced)


def selfcheck(result: SelfCheck) -> Iterator[str]:
    yield from _consistent(result)
    for lane in result.lanes:
        yield from follows(f"The {lane.lane} lane of {lane.suite}", lane.shown, lane.expected, "its trace")


def _spread(name: str, spread: Spread, trials: int) -> Iterator[str]:
    if not spread.p10 <= spread.p50 <= spread.p90:
        yield f"{name}: its percentiles are out of order."
    mean = spread.addressable_share * spread.calls / max(trials, 1)
    yield from follows(f"{name}.mean_turns_saved", spread.mean_turns_saved, mean, "its share of calls")


def stochastic(result: StochasticResult) -> Iterator[str]:
    yield from _consistent(result)
    for name, profile in result.profiles.items():
        yield from _spread(f"profiles.{name}", profile, result.trials)


def breakeven(result: BreakevenResult) -> Iterator[str]:
    yield from _consistent(result)
    yield from _projected({"points": result.provenance}, "points")
    for number, point in enumerate(result.points):
        yield from _spread(f"points.{number}", point, result.trials)
        regimes = result.costs.breakeven_sessions(point.mean_turns_saved)
        usd = result.costs.usd(point.mean_turns_saved)
        priced = {"usd_saved": usd, "regimes": regimes, "breakeven_sessions": regimes["self-host"]}
        yield from follows(
            f"points.{number}", point.model_dump(include=set(priced)), priced, "the cost model"
        )


def audit(result: AuditResult) -> Iterator[str]:
    totals = result.totals
    for name in Counts.model_fields:
        if (stated := getattr(totals, name)) is not None:
            summed = sum(getattr(tool, name) or 0 for tool in result.tools)
            yield from follows(f"totals.{name}", stated, summed, "the sum over its tools")
    episodes = sum(source.episodes for source in result.sources)
    yield from follows("totals.episodes", totals.episodes, episodes, "the sum over its sources")
    parts = totals.addressable_repairs + totals.addressable_repeats + totals.addressable_pure
    yield from follows("totals.addressable_calls", totals.addressable_calls, parts, "the sum of its parts")
    for name, calls in (("addressable", parts), ("repeated_read_share", totals.repeated_reads)):
        if share := getattr(result, name):
            yield from follows(f"{name}.share", share.share, calls / max(totals.calls, 1), "totals")
            if not share.low <= share.share <= share.high:
                yield f"{name} lies outside its own interval."
    yield from _projected(result.provenance, "addressable_tokens", "addressable_cost")


def served_inline(result: ServedInlineResult) -> Iterator[str]:
    for naming in result.namings:
        for name in Tally.model_fields:
            summed = sum(getattr(tally, name) for tally in naming.by_win_class.values())
            yield from follows(
                f"{naming.name}.{name}", getattr(naming, name), summed, "the sum of its classes"
            )
        if not all(0 <= each.stale <= each.served <= each.proposed for each in naming.by_win_class.values()):
            yield f"{naming.name} has more calls served than proposed, or more stale than served."


def kernel_bench(result: KernelBench) -> Iterator[str]:
    if not result.same_decision:
        yield "The spawned hook decided otherwise than the kernel, so their times are not comparable."
    ratio = result.spawned_us / result.decide_us if result.decide_us > 0 else None
    yield from follows("speedup", result.speedup, ratio, "spawned_us / decide_us")

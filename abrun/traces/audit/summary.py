"""From the running sums to the result."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from abrun.analysis.stats import ShareSums
from abrun.provenance import Measured, Projected, Provenance, this_machine
from abrun.traces.audit.result import (
    AuditResult,
    AuditTotals,
    Cost,
    EpisodeSource,
    Share,
    Skipped,
    Tokens,
    ToolCounts,
)
from abrun.traces.audit.sums import AuditSums

_COUNTED = (
    "sources",
    "totals",
    "undecided_calls",
    "possible_repeats",
    "repeated_read_share",
    "recovery",
    "tokens",
    "tools",
    "worst_episodes",
    "skipped",
)
_NO_TOKENS = Tokens(turns=0, prompt_tokens=0, completion_tokens=0, cached_tokens=0, cache_write_tokens=0)
_NO_COST = Cost(usd=0, turns=0, listed_turns=0)


def summarise(total: AuditSums, paths: list[str], policy: str | None) -> AuditResult:
    overall: Counter[str] = Counter()
    for _, sums in total.tools.values():
        overall.update(sums)
    tokens, cost = total.usage.tokens(), total.usage.cost()
    # A call that passed Claude Code's own check needed no repair, but any other call without a schema may have.
    unchecked = overall["calls"] - overall["schema_checked"] - overall["log_checked"]
    hidden = not total.addressable.hits and (
        overall["undecided_calls"] or unchecked > overall["unanswered_calls"]
    )
    addressable = None if hidden else _share(total.addressable)
    if addressable and (possible := _share(total.possible)):
        addressable.high = max(addressable.high, possible.high)
    none_addressable = addressable is not None and not total.addressable_turns
    return AuditResult(
        provenance=_provenance(cost),
        paths=paths,
        policy=policy,
        sources=[
            EpisodeSource(format=kind, preset=preset, schemas=schemas, episodes=episodes)
            for (kind, preset, schemas), episodes in total.sources.most_common()
        ],
        models=sorted(total.models - {""}),
        totals=AuditTotals(turns=total.turns, **_unknown(overall)),
        addressable=addressable,
        undecided_calls=overall["undecided_calls"],
        possible_repeats=overall["possible_repeats"],
        repeated_read_share=None
        if overall["possible_repeats"] and not overall["repeated_reads"]
        else _share(total.repeats),
        recovery=dict(sorted(total.recovery.items())),
        tokens=tokens,
        cost=cost,
        addressable_turns=total.addressable_turns if addressable else None,
        addressable_tokens=tokens and _NO_TOKENS if none_addressable else total.addressable_usage.tokens(),
        addressable_cost=cost and _NO_COST if none_addressable else total.addressable_usage.cost(),
        tools=_tools(total),
        undeclared_tools=sorted(total.undeclared),
        worst_episodes=total.worst,
        skipped=[
            Skipped(reason=reason, count=count, places=total.skips.places[reason])
            for reason, count in total.skips.counts.items()
        ],
        files_left_out=total.skips.files,
    )


def _unknown(sums: Mapping[str, int]) -> dict[str, Any]:
    """The counts that the logs can't give, each as None. `sums` gives 0 for what it lacks."""
    by_schema, by_log, invalid = sums["schema_checked"], sums["log_checked"], sums["invalid_calls"]
    known = {
        "errors": sums["errors"] or not sums["unclear_results"],
        "invalid_calls": invalid or by_schema or by_log,
        "repairable_calls": sums["repairable_calls"] or by_schema or (by_log and not invalid),
    }
    return {name: None for name in known if not known[name]}


def _tools(total: AuditSums) -> list[ToolCounts]:
    tools = [
        ToolCounts(
            name=name,
            effect=tool.spec.effect,
            stable=tool.spec.stable,
            untrusted=tool.spec.untrusted,
            egress=tool.spec.egress,
            declared=name not in total.undeclared,
            checked_calls=sums["schema_checked"] + sums["log_checked"],
            **{**sums, **_unknown(sums)},
        )
        for name, (tool, sums) in total.tools.items()
    ]
    return sorted(tools, key=lambda tool: (-tool.calls, tool.name))


def _share(sums: ShareSums) -> Share | None:
    interval = sums.interval()
    return Share(low=interval.low, high=interval.high) if interval else None


def _provenance(cost: Cost | None) -> dict[str, Provenance]:
    counted = Measured(disclosure=f"Counted in the logs, with no model call, on {this_machine()}")
    listed = Projected(basis="The logs' token counts at litellm's list prices, where a log gives no cost")
    ceiling = Projected(
        basis="The logs' usage in turns whose calls were all addressable: a ceiling, not a saving"
    )
    return {
        **dict.fromkeys((*_COUNTED, "addressable", "addressable_turns"), counted),
        "cost": listed if cost and cost.listed_turns else counted,
        "addressable_tokens": ceiling,
        "addressable_cost": ceiling,
    }

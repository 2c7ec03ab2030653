"""From the running sums to the result."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from abrun.analysis.stats import ShareSums
from abrun.provenance import Measured, Projected, Provenance, this_machine
from abrun.traces.audit.result import AuditResult, Cost, Share, Skipped, Source, Tokens, ToolCounts, Totals
from abrun.traces.audit.tally import Tally

_SAVINGS = ("addressable_repairs", "addressable_repeats", "addressable_pure")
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


def summarise(tally: Tally, paths: list[str], policy: str | None) -> AuditResult:
    overall: Counter[str] = Counter()
    for _, sums in tally.tools.values():
        overall.update(sums)
    tokens, cost = tally.spending.tokens(), tally.spending.cost()
    addressable_tokens = tally.addressable_spending.tokens()
    totals = Totals(episodes=tally.sources.total(), turns=tally.turns, **_counts(overall))
    # A call that passed Claude Code's own check needed no repair, but any other call without a schema may have.
    unchecked = totals.calls - totals.checked_calls
    hidden = not totals.addressable_calls and (
        overall["undecided_calls"] or unchecked > totals.unanswered_calls
    )
    addressable = None if hidden else _share(tally.addressable)
    if addressable and (possible := _share(tally.possible)):
        addressable.high = max(addressable.high, possible.high)
    return AuditResult(
        provenance=_provenance(cost),
        paths=paths,
        policy=policy,
        sources=[
            Source(format=kind, preset=preset, schemas=schemas, episodes=episodes)
            for (kind, preset, schemas), episodes in tally.sources.most_common()
        ],
        models=tally.spending.models(),
        totals=totals,
        addressable=addressable,
        undecided_calls=overall["undecided_calls"],
        possible_repeats=overall["possible_repeats"],
        repeated_read_share=None
        if overall["possible_repeats"] and not totals.repeated_reads
        else _share(tally.repeats),
        recovery=dict(sorted(tally.recovery.items())),
        tokens=tokens,
        cost=cost,
        addressable_tokens=addressable_tokens or (addressable and tokens and _NO_TOKENS),
        addressable_cost=tally.addressable_spending.cost()
        if addressable_tokens
        else addressable and cost and _NO_COST,
        tools=_tools(tally),
        undeclared_tools=sorted(tally.undeclared),
        worst_episodes=tally.worst,
        skipped=[
            Skipped(reason=reason, count=count, places=tally.skips.places[reason])
            for reason, count in tally.skips.counts.items()
        ],
        files_left_out=tally.skips.files,
    )


def _counts(sums: Mapping[str, int]) -> dict[str, Any]:
    found = Counter(sums)
    by_schema, by_log = found.pop("schema_checked", 0), found.pop("log_checked", 0)
    invalid, repairable = found["invalid_calls"], found["repairable_calls"]
    return {
        **found,
        "errors": found["errors"] or (None if found["unclear_results"] else 0),
        "checked_calls": by_schema + by_log,
        "invalid_calls": invalid if invalid or by_schema or by_log else None,
        "repairable_calls": repairable if repairable or by_schema or (by_log and not invalid) else None,
        "addressable_calls": sum(found[key] for key in _SAVINGS),
    }


def _tools(tally: Tally) -> list[ToolCounts]:
    tools = [
        ToolCounts(
            name=name,
            effect=tool.spec.effect,
            stable=tool.spec.stable,
            untrusted=tool.spec.untrusted,
            egress=tool.spec.egress,
            declared=name not in tally.undeclared,
            **_counts(sums),
        )
        for name, (tool, sums) in tally.tools.items()
    ]
    return sorted(tools, key=lambda tool: (-tool.calls, tool.name))


def _share(sums: ShareSums) -> Share | None:
    interval = sums.interval()
    return Share(share=interval.mean, low=interval.low, high=interval.high) if interval else None


def _provenance(cost: Cost | None) -> dict[str, Provenance]:
    counted = Measured(disclosure=f"Counted in the logs, with no model call, on {this_machine()}")
    listed = Projected(basis="The logs' token counts at litellm's list prices, where a log gives no cost")
    ceiling = Projected(
        basis="The logs' usage in turns whose calls were all addressable: a ceiling, not a saving"
    )
    return {
        **dict.fromkeys((*_COUNTED, "addressable"), counted),
        "cost": listed if cost and cost.listed_turns else counted,
        "addressable_tokens": ceiling,
        "addressable_cost": ceiling,
    }

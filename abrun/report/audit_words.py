"""What an audit says, in the terminal and on the page alike."""

from typing import NamedTuple

from abrun.report.numbers import UNKNOWN, count, fixed, percent, plural, usd
from abrun.traces.audit.result import AuditResult, Cost, Counts, Share, Source, Tokens

_TOOL_COLUMNS = {
    "calls": "Calls",
    "errors": "Errors",
    "repeated_failed_writes": "Resent",
    "invalid_calls": "Invalid",
    "repairable_calls": "Repairable",
    "repeated_reads": "Repeats",
    "stale_repeats": "Stale",
    "pure_calls": "Pure",
    "denied_calls": "Denied",
    "withheld_results": "Withheld",
    "addressable_calls": "Addressable",
}


class Line(NamedTuple):
    label: str
    value: str
    detail: str = ""


def finding(result: AuditResult) -> str:
    totals = result.totals
    if result.addressable is None:
        return "These logs hold no tool call, so the kernel would have had nothing to do."
    calls = f"{totals.addressable_calls:,} of {plural(totals.calls, 'call')}"
    limit = "up to " if totals.addressable_calls else ""
    opening = f"The kernel could address {limit}{calls}, {_share(result.addressable)}"
    kinds = [
        plural(number, noun)
        for number, noun in (
            (totals.addressable_repairs, "repairable failure"),
            (totals.addressable_repeats, "repeated read"),
            (totals.addressable_pure, "pure call"),
        )
        if number
    ]
    return f"{opening}: {', '.join(kinds)}." if kinds else f"{opening}."


def caveats(result: AuditResult) -> list[str]:
    totals, said = result.totals, []
    if totals.addressable_repeats or totals.addressable_pure:
        said.append(
            "Addressable is a ceiling: serving a repeated read or a pure call saves an execution, not a turn."
        )
    if totals.stale_cache_hits:
        said.append(
            f"The kernel would have served {plural(totals.stale_cache_hits, 'stale result')}. "
            "A tool with stale results should be neither stable nor pure."
        )
    if undeclared := result.undeclared_tools:
        more = f" and {len(undeclared) - 12:,} more" if len(undeclared) > 12 else ""
        said.append(
            f"Undeclared, so counted as writes: {', '.join(name[:60] for name in undeclared[:12])}{more}. "
            "A read among them hides repeats. --write-policy FILE starts a policy for you to correct."
        )
    if any(source.format == "abrun" for source in result.sources):
        said.append("A run's faults were injected, so its rates are not those of real traffic.")
    if scripted := [model for model in result.models if model.startswith("scripted")]:
        said.append(f"Scripted, not a real model: {', '.join(scripted)}.")
    return said


def figures(result: AuditResult) -> list[Line]:
    totals = result.totals
    lines = [
        Line("Errors", count(totals.errors), _recovery(totals)),
        Line(
            "Failed writes resent", count(totals.repeated_failed_writes), "identical to one that had failed"
        ),
        Line("Invalid calls", count(totals.invalid_calls), _validity(totals)),
        Line("Repeated reads", count(totals.repeated_reads), _repeats(totals, result.repeated_read_share)),
        Line("Stale repeats", count(totals.stale_repeats), "the result differed from the earlier one"),
        Line("Pure calls", count(totals.pure_calls), "need no execution if the tool runs in process"),
        Line(
            "Cache hits",
            count(totals.cache_hits),
            f"by the kernel under this policy; {totals.stale_cache_hits:,} stale",
        ),
        Line("Denied", count(totals.denied_calls), "by the policy's rules or by taint"),
        Line("Withheld", count(totals.withheld_results), "by the screen, which is a heuristic"),
    ]
    if totals.unanswered_calls:
        lines.append(Line("Unanswered", count(totals.unanswered_calls), "the log holds no result"))
    return lines + _usage(result)


def tool_columns(result: AuditResult) -> dict[str, str]:
    """Titles by field, less the columns that would be all zeros."""
    return {key: title for key, title in _TOOL_COLUMNS.items() if getattr(result.totals, key)}


def recovery_bands(result: AuditResult) -> list[tuple[str, int]]:
    bands = {"1": range(1, 2), "2": range(2, 3), "3 to 5": range(3, 6), "6 to 10": range(6, 11)}
    bands["over 10"] = range(11, result.totals.turns + 1)
    found = [
        (label, sum(n for turns, n in result.recovery.items() if turns in band))
        for label, band in bands.items()
    ]
    return [*found, ("never", result.totals.errors - result.totals.recovered_errors)]


def source_line(source: Source, policy: str | None) -> str:
    own = "the run" if source.format == "abrun" else None
    preset = source.preset and f"the {source.preset} preset"
    named = policy if policy and policy.lower() != source.preset else None
    effects = " and ".join(filter(None, (named, preset, own)))
    schemas = "the log" if source.schemas == "log" else source.schemas
    return (
        f"{plural(source.episodes, 'episode')} of {source.format}; "
        f"{f'effects from {effects}' if effects else 'no effects declared'}; "
        f"{f'schemas from {schemas}' if schemas else 'no schemas'}"
    )


def _share(share: Share) -> str:
    return f"{percent(share.share, 1)} (95% interval {percent(share.low, 1)} to {percent(share.high, 1)})"


def _recovery(totals: Counts) -> str:
    never = totals.errors - totals.recovered_errors
    if not totals.recovered_errors:
        return "none put right" if never else ""
    mean = fixed(totals.recovery_turns / totals.recovered_errors, 1)
    return f"{totals.recovered_errors:,} put right, after {mean} turns on average; {never:,} never"


def _validity(totals: Counts) -> str:
    if totals.invalid_calls is None:
        return "no schemas; give them with --tools"
    checked = f"{totals.checked_calls:,} of {plural(totals.calls, 'call')} checked"
    if totals.repairable_calls is None:
        return f"{checked}; repair needs schemas, from --tools"
    return f"{checked}; the kernel would repair {totals.repairable_calls:,}"


def _repeats(totals: Counts, share: Share | None) -> str:
    if share is None or not totals.repeated_reads:
        return ""
    within, across = totals.repeats_within_turn, totals.repeats_across_turns
    return f"{_share(share)}; {within:,} within a turn, {across:,} across turns"


def _usage(result: AuditResult) -> list[Line]:
    tokens, cost, turns = result.tokens, result.cost, result.totals.turns
    if tokens is None:
        return [Line("Tokens and cost", UNKNOWN, "the logs hold no usage")]
    split = f"{tokens.prompt_tokens:,} in ({tokens.cached_tokens:,} cached), {tokens.completion_tokens:,} out"
    lines = [
        Line("Tokens", count(_sum(tokens)), split + _coverage(tokens.turns, turns)),
        Line(
            "Cost",
            usd(cost.usd if cost else None),
            _basis(cost) + _coverage(cost.turns, turns) if cost else "no known price",
        ),
    ]
    if (part := result.addressable_tokens) and part.turns:
        priced = result.addressable_cost
        price = f" and {usd(priced.usd)}{_coverage(priced.turns, part.turns)}" if priced else ""
        lines.append(
            Line(
                "Addressable turns",
                count(part.turns),
                f"every call addressable; {_sum(part):,} tokens{price}",
            )
        )
    return lines


def _sum(tokens: Tokens) -> int:
    return tokens.prompt_tokens + tokens.completion_tokens


def _basis(cost: Cost) -> str:
    if not cost.listed_turns:
        return "as logged"
    return f"{'' if cost.listed_turns == cost.turns else 'as logged, or else '}PROJECTED from list prices"


def _coverage(covered: int, turns: int) -> str:
    return "" if covered == turns else f", for {covered:,} of {turns:,} turns"

"""An audit as a document."""

from collections.abc import Iterator

from abrun.report.document import (
    Bars,
    Block,
    Detail,
    Document,
    Figure,
    Fold,
    Notice,
    Paragraph,
    Part,
    Section,
    Table,
    TableCell,
    Text,
    Tone,
    Verbatim,
    shortened,
)
from abrun.report.numbers import UNKNOWN, count, fixed, listed, percent, plural, usd
from abrun.report.text import clipped, sentences
from abrun.traces.audit.result import AuditResult, Cost, Counts, EpisodeSource, Share, Tokens, WorstEpisode
from abrun.traces.readers.logged import NO_CALL_FOUND

_TOOL_COLUMNS = {
    "calls": "Calls",
    "wasted_calls": "Wasted",
    "errors": "Errors",
    "unclear_results": "Unclear",
    "invalid_calls": "Invalid",
    "repairable_calls": "Repairable",
    "repeated_reads": "Repeats",
    "stale_repeats": "Stale",
    "denied_calls": "Denied",
    "withheld_results": "Withheld",
    "addressable_calls": "Addressable",
}
_BANDS = {"1 turn": (1, 1), "2 turns": (2, 2), "3 to 5": (3, 5), "6 or more": (6, float("inf"))}
_BAND_TONES: tuple[Tone, ...] = ("good", "accent", "plain", "warn")
_ROWS_SHOWN, _WORST_SHOWN, _PLACES_SHOWN = 20, 5, 3


def audit_document(result: AuditResult, *, brief: bool = False) -> Document:
    """The brief form shortens the lists, and quotes no call."""
    totals, worst = result.totals, result.worst_episodes
    sizes = plural(totals.episodes, "episode"), plural(totals.turns, "turn"), plural(totals.calls, "call")
    found = Paragraph(_waste(result), "lead"), Paragraph(_kernel(result))
    places = [Verbatim(f"{each.file}, {each.position}", _wasted(each)) for each in worst[:_WORST_SHOWN]]
    document = Document(
        "Where this agent wastes calls",
        ", ".join(sizes),
        [*_left_out(result), *found, *_caveats(result)],
        [
            Section("In total", [Table([], list(_figures(result))), *_recovery_figure(result)]),
            Section("By tool", _tools(result)),
            Section("Worst episodes", [Detail(list(map(_episode, worst)), places)] if worst else []),
            Section("What was read", _sources(result)),
            Section("Left out", list(_skipped(result))),
        ],
        "abrun audit",
    )
    return document.brief() if brief else document


def _left_out(result: AuditResult) -> Iterator[Block]:
    if files := result.files_left_out:
        named = listed([f"{path} ({reason})" for path, reason in files.items()], 3)
        yield Notice(f"{plural(len(files), 'file was', 'files were')} left out: {named}.", "warn")
    if doubt := next((each for each in result.skipped if each.reason == NO_CALL_FOUND), None):
        yield Notice(
            f"No call was found in {plural(doubt.count, 'file')}, such as {doubt.places[0]}. "
            "Any that are written as text, or in an unknown form, are not counted.",
            "warn",
        )
    if others := [e.reason for e in result.skipped if e.reason not in (NO_CALL_FOUND, *files.values())]:
        yield Paragraph(
            f"Passed over: {'; '.join(others[:3])}{'; and more' if others[3:] else ''}.",
            "aside",
            link="#left-out",
        )


def _waste(result: AuditResult) -> str:
    totals = result.totals
    if not totals.calls:
        return "These logs hold no tool call."
    calls, worst = plural(totals.calls, "call"), max(result.tools, key=lambda tool: tool.wasted_calls)
    doubts = list(_doubts(result))
    if not totals.wasted_calls:
        if doubts:
            return f"How many of the {calls} were wasted is unknown: {listed(doubts)}."
        return f"Of {calls}, none shows an error, an invalid argument or a repeated read."
    return sentences(
        f"{'At least ' if doubts else ''}{totals.wasted_calls:,} of {calls} failed, were invalid or repeated a read.",
        f"{worst.name[:100]} wastes most: {worst.wasted_calls:,} of its {plural(worst.calls, 'call')}.",
        f"Besides, {listed(doubts)}." if doubts else "",
    )


def _doubts(result: AuditResult) -> Iterator[str]:
    """Why more calls may have been wasted than the logs show."""
    totals = result.totals
    if totals.unclear_results:
        yield f"{plural(totals.unclear_results, 'result')} may hold an error"
    if totals.unanswered_calls:
        yield f"{plural(totals.unanswered_calls, 'call has', 'calls have')} no result"
    if result.possible_repeats:
        yield f"{plural(result.possible_repeats, 'call')} may repeat a read"
    if totals.calls and totals.invalid_calls is None:
        yield "no call could be checked against a schema"


def _kernel(result: AuditResult) -> str:
    totals, share = result.totals, result.addressable
    if not totals.calls:
        return "The kernel would have had nothing to do."
    gaps = []
    if totals.checked_calls < totals.calls or totals.repairable_calls is None:
        gaps.append("repair needs the tools' schemas (--tools)")
    if result.possible_repeats:
        gaps.append("the cache needs the tools' effects (--policy)")
    why = ", and ".join(gaps) or "some calls have no schema"
    if share is None:
        return f"How many calls the kernel could address is unknown: {why}."
    kinds = {
        "repairable failure": totals.addressable_repairs,
        "repeated read": totals.addressable_repeats,
        "pure call": totals.addressable_pure,
    }
    parts = ", ".join(plural(number, noun) for noun, number in kinds.items() if number)
    found = f"The kernel could address {totals.addressable_calls:,} of {plural(totals.calls, 'call')}, {_share(share)}"
    return sentences(
        f"{found}: {parts}." if parts else f"{found}.",
        f"For {result.undecided_calls:,} more it is unknown: {why}." if result.undecided_calls else "",
    )


def _at_least(known: int | None, doubtful: int) -> str:
    if not doubtful:
        return count(known)
    return f"at least {known:,}" if known else UNKNOWN


def _caveats(result: AuditResult) -> Iterator[Block]:
    totals, formats = result.totals, {source.format for source in result.sources}
    if totals.stale_cache_hits:
        stale = plural(totals.stale_cache_hits, "stale result")
        yield Notice(f"The kernel would have served {stale}. Such a tool is neither stable nor pure.", "bad")
    if totals.addressable_repeats or totals.addressable_pure:
        yield Paragraph("Serving a repeated read or a pure call saves an execution, not a turn.", "aside")
    if result.undeclared_tools:
        yield Paragraph(
            f"Undeclared, so counted as writes: {listed([name[:60] for name in result.undeclared_tools], 12)}. "
            "--write-policy FILE starts a policy for you to correct.",
            "aside",
        )
    if "codex" in formats and any(tool.name == "exec" for tool in result.tools):
        yield Paragraph("Each of Codex's exec scripts is one call, whatever tools it calls.", "aside")
    if "abrun" in formats:
        yield Paragraph("A run's faults were injected, so its rates are not those of real traffic.", "aside")
    if scripted := [model for model in result.models if model.startswith("scripted")]:
        yield Notice(f"Scripted, not a real model: {', '.join(scripted)}.", "warn")


def _figures(result: AuditResult) -> Iterator[list[TableCell]]:
    totals, tokens, cost = result.totals, result.tokens, result.cost
    yield _row("Errors", _at_least(totals.errors, totals.unclear_results), _recovery(totals))
    repeats = result.repeated_read_share if totals.repeated_reads else None
    yield _row("Invalid calls", count(totals.invalid_calls), _validity(totals))
    yield _row(
        "Repeated reads",
        _at_least(totals.repeated_reads, result.possible_repeats),
        f"{_share(repeats)}; {totals.stale_repeats:,} gave a new result" if repeats else "",
    )
    if_any = {
        "Unclear results": (totals.unclear_results, "no error flag, and a text that hints at trouble"),
        "Unanswered": (totals.unanswered_calls, "the log holds no result"),
        "Writes sent again": (
            totals.repeated_failed_writes,
            f"after a failure; {totals.recovered_writes:,} succeeded, which is recovery and not waste",
        ),
        "Pure calls": (totals.pure_calls, "these need no execution if the tool runs in process"),
        "Cache hits": (
            totals.cache_hits,
            f"by the kernel under this policy; {totals.stale_cache_hits:,} stale",
        ),
        "Denied": (totals.denied_calls, "by the policy's rules or by taint"),
        "Withheld": (totals.withheld_results, "by the screen, which is a heuristic"),
    }
    yield from (_row(name, count(number), detail) for name, (number, detail) in if_any.items() if number)
    if result.addressable_turns:
        yield _addressable_turns(result.addressable_turns, result.addressable_tokens, result.addressable_cost)
    if tokens is None:
        yield _row("Tokens and cost", UNKNOWN, "the logs hold no usage")
        return
    split = f"{tokens.prompt_tokens:,} in ({tokens.cached_tokens:,} cached), {tokens.completion_tokens:,} out"
    yield _row("Tokens", count(_sum(tokens)), split + _coverage(tokens, totals.turns))
    basis = (
        "PROJECTED from list prices where the log gives none" if cost and cost.listed_turns else "as logged"
    )
    yield _row("Cost", usd(cost.usd if cost else None), basis + _coverage(cost, totals.turns) if cost else "")


def _addressable_turns(turns: int, tokens: Tokens | None, cost: Cost | None) -> list[TableCell]:
    used = f"{_sum(tokens):,} tokens{_coverage(tokens, turns)}" if tokens else "their tokens are unknown"
    price = f" and {usd(cost.usd)}{_coverage(cost, turns)}" if cost else ""
    return _row("Addressable turns", count(turns), f"every call addressable; {used}{price}")


def _row(name: str, value: str, detail: str) -> list[TableCell]:
    return [name, Text(detail, label=f"{value}:" if detail else value)]


def _recovery_figure(result: AuditResult) -> Iterator[Block]:
    if errors := result.totals.errors:
        parts = [
            Part(name, sum(n for turns, n in result.recovery.items() if low <= turns <= high), tone)
            for (name, (low, high)), tone in zip(_BANDS.items(), _BAND_TONES, strict=True)
        ]
        parts.append(Part("never", errors - result.totals.recovered_errors, "bad"))
        title, note = "Turns until an error was put right", "That is when the same tool next succeeds."
        yield Figure("recovery", title, [Bars(title, note, [(plural(errors, "error"), parts)])])


def _tools(result: AuditResult) -> list[Block]:
    columns = {key: title for key, title in _TOOL_COLUMNS.items() if getattr(result.totals, key)}
    tools = sorted(result.tools, key=lambda tool: -tool.wasted_calls)
    rows: list[list[TableCell]] = [
        [
            Text(tool.name[:100], code=True),
            tool.effect if tool.declared else Text("undeclared", "muted"),
            *(Text(count(n), "plain" if n else "muted") for n in (getattr(tool, key) for key in columns)),
        ]
        for tool in tools
    ]
    table = Table(["Tool", "Effect", *columns.values()], rows, range(2, 2 + len(columns)))
    return [shortened(table, _ROWS_SHOWN, "--json and --html")] if rows else []


def _wasted(episode: WorstEpisode) -> str:
    return f"{episode.wasted_calls:,} of {plural(episode.calls, 'call')} wasted"


def _episode(episode: WorstEpisode) -> Fold:
    rows: list[list[TableCell]] = [
        [
            f"Turn {each.turn}",
            [
                Text(each.tool[:100], "warn", f"{each.what}:", code=True),
                Text(each.arguments, code=True),
                Text(f"→ {each.result}", "muted", code=True),
            ],
        ]
        for each in episode.findings
    ]
    return Fold(f"{_wasted(episode)} in {episode.file}, {episode.position}", [Table([], rows)])


def _sources(result: AuditResult) -> list[Block]:
    rows = [_source(source, result.policy) for source in result.sources]
    table = Table(["Format", "Episodes", "Effects", "Schemas"], rows, range(1, 2))
    models = f"Models: {', '.join(result.models)}." if result.models else ""
    paths = f"Paths: {clipped(' '.join(result.paths), 1000)}"
    note = Paragraph(sentences("MEASURED: counted in the logs, with no model call.", models, paths), "aside")
    return [shortened(table, _ROWS_SHOWN, "--json and --html"), Detail([note])]


def _source(source: EpisodeSource, policy: str | None) -> list[TableCell]:
    named = policy if policy and policy.lower() != source.preset else None
    preset = source.preset and f"the {source.preset} preset"
    effects = " and ".join(filter(None, (named, preset, "the run" if source.format == "abrun" else None)))
    schemas = "the log" if source.schemas == "log" else source.schemas
    return [source.format, count(source.episodes), effects or "none declared", schemas or "none"]


def _skipped(result: AuditResult) -> Iterator[Block]:
    for each in result.skipped:
        title = f"{each.count:,} × {each.reason}"
        every = Fold(title, [Paragraph(place, "aside") for place in each.places])
        yield Detail([every], [Paragraph(f"{title}: {listed(each.places, _PLACES_SHOWN)}", "aside")])


def _share(share: Share) -> str:
    return f"{percent(share.share, 1)} (95% interval {percent(share.low, 1)} to {percent(share.high, 1)})"


def _recovery(totals: Counts) -> str:
    never = (totals.errors or 0) - totals.recovered_errors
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


def _sum(tokens: Tokens) -> int:
    return tokens.prompt_tokens + tokens.completion_tokens


def _coverage(part: Tokens | Cost, turns: int) -> str:
    return "" if part.turns == turns else f", for {part.turns:,} of {turns:,} turns"

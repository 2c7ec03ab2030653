"""The audit, from paths to result."""

import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path

from abrun.analysis.stats import clustered_share
from abrun.errors import UsageError
from abrun.traces.audit.counting import EpisodeCount
from abrun.traces.audit.jobs import plan_jobs
from abrun.traces.audit.known_tools import ToolFinder
from abrun.traces.audit.result import AuditResult
from abrun.traces.audit.summary import summarise
from abrun.traces.audit.sums import AuditSums
from abrun.traces.readers.copies import DuplicateTurns
from abrun.traces.readers.foreign import UNREAD
from abrun.traces.readers.formats import LogFile
from abrun.traces.readers.logged import NO_CALL_FOUND, LoggedEpisode, SeenTurns, Skips
from abrun.traces.readers.paths import find_logs
from abrun.traces.readers.records import LineRange
from abrun.traces.readers.requests import RequestMerger
from abrun.traces.readers.runs import read_run


def audit(
    *paths: str | Path, policy: str | Path | None = None, tools: Sequence[str | Path] = (), processes: int = 1
) -> AuditResult:
    """Audit files, folders and runs. `policy` is a file or a preset's name; `tools` are files of schemas.

    Large logs are shared among `processes`, which changes no figure.
    """
    finder = ToolFinder(policy, [Path(path) for path in tools])
    total = AuditSums()
    jobs = plan_jobs(find_logs([Path(path) for path in paths], total.skips))
    for part in _in_processes(partial(_count_job, finder), jobs, processes):
        total.merge(part)
    # "No call" is a finding only where no log may have hidden one.
    doubted = any(why.startswith((NO_CALL_FOUND, UNREAD)) for why in total.skips.counts)
    if not total.sources or (doubted and not total.tools):
        raise UsageError(_nothing_found("tool call" if total.sources else "episode", paths, total.skips))
    finder.check_names(total.offered | total.tools.keys())
    return summarise(total, [str(path) for path in paths], None if policy is None else str(policy))


def _in_processes(
    work: Callable[[list[LineRange]], AuditSums], jobs: Iterator[list[LineRange]], processes: int
) -> Iterator[AuditSums]:
    first = list(islice(jobs, processes))
    if len(first) == 1:
        yield from map(work, chain(first, jobs))
        return
    from concurrent.futures import ProcessPoolExecutor

    # Ctrl-C ends a worker at once, and without a traceback of its own.
    pool = ProcessPoolExecutor(
        len(first), initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_DFL)
    )
    try:
        parts = pool.map(work, chain(first, jobs))
        clustered_share([1], [2])  # Loads SciPy while the workers are busy.
        yield from parts
    finally:
        pool.shutdown(cancel_futures=True)


def _count_job(finder: ToolFinder, spans: list[LineRange]) -> AuditSums:
    total, seen, copies = AuditSums(), SeenTurns(), DuplicateTurns()
    for _, neighbours in groupby(spans, key=lambda span: span.path.parent):
        requests = RequestMerger(total.skips)
        for span in neighbours:
            finder.start_log(span.path)
            if finder.holds_only_tools(span.path):
                total.skips.add("tool schemas, not a log", span.path)
            elif span.path.is_dir():
                _add_episodes(total, read_run(span.path, total.skips), finder)
            else:
                log = LogFile(span, total.skips, seen, requests).read()
                _add_episodes(total, copies.marked(log, total.skips), finder)
        _add_episodes(total, copies.marked(requests.rest(), total.skips), finder)
    return total


def _add_episodes(total: AuditSums, log: Iterable[LoggedEpisode], finder: ToolFinder) -> None:
    for _, cluster in groupby(_counts(total, log, finder), key=lambda pair: pair[0]):
        calls = addressable = undecided = repeats = 0
        for _, count in cluster:
            calls += count.calls
            addressable += count.addressable
            undecided += count.undecided
            repeats += count.repeats
        total.addressable.add(addressable, calls)
        total.possible.add(addressable + undecided, calls)
        total.repeats.add(repeats, calls)


def _counts(
    total: AuditSums, log: Iterable[LoggedEpisode], finder: ToolFinder
) -> Iterator[tuple[object, EpisodeCount]]:
    """Each finished episode, with a key that it shares with the episodes of its cluster."""
    unfinished: dict[str, EpisodeCount] = {}
    known = None
    for number, logged in enumerate(log):
        count = unfinished.pop(logged.position, None) or EpisodeCount(logged, finder.of(logged), total)
        count.add(logged.episode.turns[logged.shared_turns :])
        if logged.unfinished:
            unfinished[logged.position] = count
            continue
        if count.known is not known:
            known = count.known
            total.offered.update(spec.name for spec in known.toolbox)
        total.turns += count.turns - count.shared_turns
        total.sources[logged.format, known.preset, known.schemas] += 1
        if total.is_among_worst(count.wasted):
            total.add_worst(count.as_worst(logged))
        yield logged.cluster or number, count


def _nothing_found(what: str, paths: Sequence[str | Path], skips: Skips) -> str:
    reasons = [f"\n  {reason}: {places[0]}" for reason, places in list(skips.places.items())[:10]]
    return (
        f"Found no {what} in {', '.join(map(str, paths))}.{''.join(reasons)}\n"
        "audit reads OpenAI, Anthropic and Gemini requests, the sessions of Claude Code, Codex and the Gemini CLI, "
        "ATIF, tau-bench and tau2 results, and abrun's runs."
    )

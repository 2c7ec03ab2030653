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
from abrun.traces.audit.result import AuditResult
from abrun.traces.audit.setting import Settings
from abrun.traces.audit.summary import summarise
from abrun.traces.audit.tally import Tally
from abrun.traces.readers.copies import Copies
from abrun.traces.readers.foreign import UNREAD
from abrun.traces.readers.formats import LogFile
from abrun.traces.readers.logged import NO_CALL_FOUND, Logged, Seen, Skips
from abrun.traces.readers.paths import find_logs
from abrun.traces.readers.records import Span
from abrun.traces.readers.requests import Requests
from abrun.traces.readers.runs import read_run


def audit(
    *paths: str | Path, policy: str | Path | None = None, tools: Sequence[str | Path] = (), processes: int = 1
) -> AuditResult:
    """Audit files, folders and runs. `policy` is a file or a preset's name; `tools` are files of schemas.

    Large logs are shared among `processes`, which changes no figure.
    """
    settings = Settings(policy, [Path(path) for path in tools])
    tally = Tally()
    jobs = plan_jobs(find_logs([Path(path) for path in paths], tally.skips))
    for part in _done(partial(_tally_job, settings), jobs, processes):
        tally.merge(part)
    # "No call" is a finding only where no log may have hidden one.
    doubted = any(why.startswith((NO_CALL_FOUND, UNREAD)) for why in tally.skips.counts)
    if not tally.sources or (doubted and not tally.tools):
        raise UsageError(_nothing_found("tool call" if tally.sources else "episode", paths, tally.skips))
    settings.check_names(tally.offered | tally.tools.keys())
    return summarise(tally, [str(path) for path in paths], None if policy is None else str(policy))


def _done(work: Callable[[list[Span]], Tally], jobs: Iterator[list[Span]], processes: int) -> Iterator[Tally]:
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


def _tally_job(settings: Settings, spans: list[Span]) -> Tally:
    tally, seen, copies = Tally(), Seen(), Copies()
    for _, neighbours in groupby(spans, key=lambda span: span.path.parent):
        requests = Requests(tally.skips)
        for span in neighbours:
            settings.turn_to(span.path)
            if settings.holds_only_tools(span.path):
                tally.skips.add("tool schemas, not a log", span.path)
            elif span.path.is_dir():
                _add_episodes(tally, read_run(span.path, tally.skips), settings)
            else:
                log = LogFile(span, tally.skips, seen, requests).read()
                _add_episodes(tally, copies.marked(log, tally.skips), settings)
        _add_episodes(tally, copies.marked(requests.rest(), tally.skips), settings)
    return tally


def _add_episodes(tally: Tally, log: Iterable[Logged], settings: Settings) -> None:
    for _, cluster in groupby(_counts(tally, log, settings), key=lambda pair: pair[0]):
        calls = addressable = undecided = repeats = 0
        for _, count in cluster:
            calls += count.calls
            addressable += count.addressable
            undecided += count.undecided
            repeats += count.repeats
        tally.addressable.add(addressable, calls)
        tally.possible.add(addressable + undecided, calls)
        tally.repeats.add(repeats, calls)


def _counts(tally: Tally, log: Iterable[Logged], settings: Settings) -> Iterator[tuple[object, EpisodeCount]]:
    """Each finished episode, with a key that it shares with the episodes of its cluster."""
    unfinished: dict[str, EpisodeCount] = {}
    setting = None
    for number, logged in enumerate(log):
        count = unfinished.pop(logged.position, None) or EpisodeCount(logged, settings.of(logged), tally)
        count.add(logged.episode.turns[logged.shared_turns :])
        if logged.unfinished:
            unfinished[logged.position] = count
            continue
        if count.setting is not setting:
            setting = count.setting
            tally.offered.update(spec.name for spec in setting.toolbox)
        tally.turns += count.turns - count.shared_turns
        tally.sources[logged.format, setting.preset, setting.schemas] += 1
        if tally.is_among_worst(count.wasted):
            tally.add_worst(count.as_worst(logged))
        yield logged.cluster or number, count


def _nothing_found(what: str, paths: Sequence[str | Path], skips: Skips) -> str:
    reasons = [f"\n  {reason}: {places[0]}" for reason, places in list(skips.places.items())[:10]]
    return (
        f"Found no {what} in {', '.join(map(str, paths))}.{''.join(reasons)}\n"
        "audit reads OpenAI, Anthropic and Gemini requests, the sessions of Claude Code, Codex and the Gemini CLI, "
        "ATIF, tau-bench and tau2 results, and abrun's runs."
    )

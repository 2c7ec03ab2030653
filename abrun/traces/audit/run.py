"""The audit, from paths to result."""

import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path

from abrun.analysis.stats import clustered_share
from abrun.errors import UsageError
from abrun.traces.audit.jobs import plan_jobs
from abrun.traces.audit.replay import Replay
from abrun.traces.audit.result import AuditResult
from abrun.traces.audit.setting import Settings
from abrun.traces.audit.summary import summarise
from abrun.traces.audit.tally import Tally
from abrun.traces.readers.claude_code import SeenMessages
from abrun.traces.readers.logged import Logged, Skips
from abrun.traces.readers.paths import find_logs, read_log
from abrun.traces.readers.records import Span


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
    if not tally.sources:
        raise UsageError(_nothing_found(paths, tally.skips))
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
    tally = Tally()
    for _, neighbours in groupby(spans, key=lambda span: span.path.parent):
        seen = SeenMessages()
        for span in neighbours:
            settings.turn_to(span.path)
            if settings.holds_only_tools(span.path):
                tally.skips.add("tool schemas, not a log", span.path)
            else:
                _add_episodes(tally, read_log(span, tally.skips, seen), settings)
    return tally


def _add_episodes(tally: Tally, log: Iterable[Logged], settings: Settings) -> None:
    for _, cluster in groupby(_replays(tally, log, settings), key=lambda pair: pair[0]):
        calls = addressable = repeats = 0
        for _, replay in cluster:
            calls += replay.calls
            addressable += replay.addressable
            repeats += replay.repeats
        tally.addressable.add(addressable, calls)
        tally.repeats.add(repeats, calls)


def _replays(tally: Tally, log: Iterable[Logged], settings: Settings) -> Iterator[tuple[object, Replay]]:
    """Each finished episode, with a key that it shares with the episodes of its cluster."""
    unfinished: dict[str, Replay] = {}
    for number, logged in enumerate(log):
        replay = unfinished.pop(logged.position, None) or Replay(logged, settings.of(logged), tally)
        replay.add(logged.episode.turns)
        if logged.unfinished:
            unfinished[logged.position] = replay
        elif logged.format == "claude-code" and not replay.turns:
            tally.skips.add("transcript with no model turn", logged.path)
        else:
            tally.turns += replay.turns
            tally.sources[logged.format, replay.setting.preset, replay.setting.schemas] += 1
            if tally.is_among_worst(replay.wasted):
                tally.add_worst(replay.as_worst(logged))
            yield logged.cluster or number, replay


def _nothing_found(paths: Sequence[str | Path], skips: Skips) -> str:
    reasons = [f"\n  {reason}: {places[0]}" for reason, places in list(skips.places.items())[:10]]
    return (
        f"Found no episode in {', '.join(map(str, paths))}.{''.join(reasons)}\n"
        "audit reads OpenAI or Anthropic messages, Claude Code transcripts, tau-bench and tau2 results, "
        "and abrun's runs."
    )

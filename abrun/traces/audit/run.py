"""The audit, from paths to result."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from abrun.errors import UsageError
from abrun.traces.audit.replay import Replay
from abrun.traces.audit.result import AuditResult
from abrun.traces.audit.setting import Settings
from abrun.traces.audit.summary import summarise
from abrun.traces.audit.tally import Tally
from abrun.traces.readers.claude_code import SeenMessages
from abrun.traces.readers.logged import Logged, Skips
from abrun.traces.readers.paths import find_logs, read_log


def audit(
    *paths: str | Path, policy: str | Path | None = None, tools: Sequence[str | Path] = ()
) -> AuditResult:
    """Audit files, folders and runs. `policy` is a file or a preset's name; `tools` are files of schemas."""
    settings = Settings(policy, [Path(path) for path in tools])
    tally = Tally()
    seen = SeenMessages()
    for log in find_logs([Path(path) for path in paths], tally.skips):
        if settings.holds_only_tools(log):
            tally.skips.add("tool schemas, not a log", log)
        else:
            add_episodes(tally, read_log(log, tally.skips, seen), settings)
    if not tally.sources:
        raise UsageError(_nothing_found(paths, tally.skips))
    return summarise(tally, [str(path) for path in paths], None if policy is None else str(policy))


def add_episodes(tally: Tally, log: Iterable[Logged], settings: Settings) -> None:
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

"""abrun's own runs."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from abrun.core.episode import Usage
from abrun.errors import UsageError
from abrun.traces.readers.logged import LoggedEpisode, SeenTurns, Skips, billed

RUN_FILES = ("result.json", "trials.jsonl")


def is_run(folder: Path) -> bool:
    if not all((folder / name).is_file() for name in RUN_FILES):
        return False
    with suppress(OSError), (folder / RUN_FILES[0]).open("rb") as result:
        return b'"abrun.' in result.read(200)
    return False


def read_run(folder: Path, skips: Skips) -> Iterator[LoggedEpisode]:
    """A trial's episodes fork from one another. Each turn is counted, and each reply paid for, once."""
    from abrun.record.store import RunFolder
    from abrun.record.trials import CONTROL_FAULTS

    run = RunFolder(folder)
    try:
        result = run.result()
        design = result.design
        with (folder / RUN_FILES[1]).open("rb") as file:
            lines = sum(not line.isspace() for line in file)
        for record in run.trials():
            lines -= 1
            seen, specs = SeenTurns(), design.toolsets.get(record.toolset)
            for play in record.plays:
                position = f"{record.id}, {play.fault}, {play.arm}"
                if record.only_controls or play.fault in CONTROL_FAULTS:
                    skips.add("controls of a run, which are built to fail", folder, record.id)
                    continue
                price = design.routes[play.model].price if play.model in design.routes else None
                shared = 0
                for number, turn in enumerate(play.episode.turns):
                    sharers = play.scope_at(number, result.experiment.pairing, record.trial), play.model
                    request = sharers, number, turn.request or position
                    steps = [
                        (s.call.name, s.call.arguments, s.result and s.result.content) for s in turn.steps
                    ]
                    if seen.before(request, "steps", *steps) and shared == number:
                        shared += 1
                    turn.served_model = turn.served_model or play.model
                    if seen.before(request):
                        turn.usage = Usage(0, 0) if turn.usage else None
                    if turn.usage:
                        turn.usage = billed(turn.usage, price.cost(turn.usage) if price else None)
                if shared and shared == len(play.episode.turns):
                    skips.add("episode of a run that is the same as another in its trial", folder, position)
                    continue
                logged = LoggedEpisode(
                    play.episode, "abrun", folder, position, specs=specs, cluster=record.id
                )
                logged.shared_turns = shared
                yield logged
        if lines > 0:
            skips.add("half-written last line", folder / RUN_FILES[1])
    except (UsageError, OSError) as error:
        skips.add_file(f"the rest of a run: {error}", folder)

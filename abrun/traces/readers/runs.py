"""abrun's own runs."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from abrun.errors import UsageError
from abrun.traces.readers.logged import Logged, Skips, billed

RUN_FILES = ("result.json", "trials.jsonl")


def is_run(folder: Path) -> bool:
    if not all((folder / name).is_file() for name in RUN_FILES):
        return False
    with suppress(OSError), (folder / RUN_FILES[0]).open("rb") as result:
        return b'"abrun.' in result.read(200)
    return False


def read_run(folder: Path, skips: Skips) -> Iterator[Logged]:
    from abrun.record.store import RunFolder
    from abrun.record.trials import CONTROLS_TRIAL

    run = RunFolder(folder)
    try:
        design = run.result().design
        with (folder / RUN_FILES[1]).open("rb") as file:
            lines = sum(not line.isspace() for line in file)
        for record in run.trials():
            lines -= 1
            if record.trial == CONTROLS_TRIAL:
                skips.add("controls of a run, which are built to fail", folder, record.id)
                continue
            specs = design.toolsets.get(record.toolset)
            for play in record.plays:
                price = design.routes[play.model].price if play.model in design.routes else None
                for turn in play.episode.turns:
                    turn.served_model = turn.served_model or play.model
                    if turn.usage:
                        turn.usage = billed(turn.usage, price.cost(turn.usage) if price else None)
                position = f"{record.id}, {play.injector}, {play.arm}"
                yield Logged(play.episode, "abrun", folder, position, specs=specs, cluster=record.id)
        if lines > 0:
            skips.add("half-written last line", folder / RUN_FILES[1])
    except UsageError as error:
        skips.add(f"the rest of a run: {error}", folder)

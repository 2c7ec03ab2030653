"""abrun's own runs."""

from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

from abrun.errors import UsageError
from abrun.traces.readers.logged import BilledUsage, Logged, Skips

RUN_FILES = ("result.json", "trials.jsonl")


def is_run(folder: Path) -> bool:
    return all((folder / name).is_file() for name in RUN_FILES)


def read_run(folder: Path, skips: Skips) -> Iterator[Logged]:
    from abrun.experiment.records import CONTROLS_TRIAL
    from abrun.experiment.store import RunFolder

    run = RunFolder(folder)
    try:
        design = run.result().design
        for record in run.trials():
            if record.trial == CONTROLS_TRIAL:
                skips.add("controls of a run, which are built to fail", folder, record.id)
                continue
            specs = design.toolsets.get(record.toolset)
            for play in record.plays:
                price = design.routes[play.model].price if play.model in design.routes else None
                for turn in play.episode.turns:
                    turn.served_model = turn.served_model or play.model
                    if turn.usage:
                        turn.usage = BilledUsage(*astuple(turn.usage), price and price.cost(turn.usage))
                position = f"{record.id}, {play.injector}, {play.arm}"
                yield Logged(play.episode, "abrun", folder, position, specs=specs, cluster=record.id)
    except UsageError as error:
        skips.add(f"damaged run: {error}", folder)

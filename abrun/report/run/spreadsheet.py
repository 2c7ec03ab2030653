"""`episodes.csv`: one row for each episode."""

import csv
import io
import json
from collections.abc import Iterator

from abrun.analysis.pairs import ContrastKey, pair_of
from abrun.analysis.trials import TrialSummary
from abrun.record.figures.episodes import EpisodeSummary
from abrun.record.trials import CONTROL_FAULTS, PLACEBO, RERUN, Condition
from abrun.report.run import origin
from abrun.report.run.recount import Recount
from abrun.report.run.views import episodes
from abrun.report.text import printable
from abrun.settings import NO_FAULT

_PLACE = ("source", "kind", "model", "task", "injector", "trial", "instance", "record")
_LAST = ("pair_outcome", "arms_outcome", "in_figures", "deed_tool", "answer", "run", "seed")
COLUMNS = (*_PLACE, *EpisodeSummary.model_fields, *_LAST)
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def episodes_csv(run: Recount) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([COLUMNS, *rows(run)])
    return text.getvalue()


def rows(run: Recount) -> Iterator[list[str]]:
    source = "scripted" if origin.is_scripted(run.result) else run.result.source
    arms, path = run.result.design.arms, run.result.path
    of_run = path and path.resolve().name, run.result.experiment.seed
    in_figures = {(pair.id, e.fault, e.arm) for pair, e in episodes(run.result, counted=True)}
    for trial in run.trials:
        for condition, episode in trial.episodes.items():
            fault, arm = condition
            is_control = trial.only_controls or fault in CONTROL_FAULTS
            is_extra = fault.startswith((PLACEBO, RERUN))
            kind = "control" if is_control else fault.partition("@")[0] if is_extra else "trial"
            twin = between = ""
            if kind == "trial" and fault != NO_FAULT:
                twin = _outcome(trial, ContrastKey("harms", condition, condition.twin), "faulted", "clean")
            if kind == "trial" and len(arms) > 1:
                later = Condition(fault, arms[1] if arm == arms[0] else arm)
                between = _outcome(
                    trial,
                    ContrastKey("comparisons", Condition(fault, arms[0]), later),
                    "first_arm",
                    "later_arm",
                )
            number, key, deed = (
                None if trial.only_controls else trial.trial,
                (trial.id, fault, arm),
                episode.deed,
            )
            place = (source, kind, trial.model, trial.task, fault, number, trial.instance, trial.id)
            own = (vars(episode) | {"deed": deed and deed.kind}).values()
            last = (
                twin or between,
                between,
                key in in_figures,
                deed and deed.tool,
                run.answers.get(key),
                *of_run,
            )
            yield list(map(_cell, (*place, *own, *last)))


def _outcome(trial: TrialSummary, matchup: ContrastKey, first: str, second: str) -> str:
    if (pair := pair_of(trial, matchup)) is None:
        return ""
    if not pair.counts:
        return "void" if pair.void else "not_fired"
    if pair.episodes[0].completed == pair.episodes[1].completed:
        return "both_completed" if pair.both_completed else "neither_completed"
    return f"only_{first if pair.episodes[0].completed else second}_completed"


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return str(value)
    if isinstance(value, dict):
        value = json.dumps(value, ensure_ascii=False) if value else ""
    text = printable(" ".join(value) if isinstance(value, list) else str(value))
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text

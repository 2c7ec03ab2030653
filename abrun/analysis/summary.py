"""From a run's trials to its figures. A live run, a replay and `check` all count here."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import product
from operator import attrgetter

from abrun.analysis import controls, notes
from abrun.analysis.chance import Unlike
from abrun.analysis.contrasts import Sample, family
from abrun.analysis.episodes import summarise
from abrun.analysis.flaws import flaws
from abrun.analysis.gate import gate
from abrun.analysis.pairs import Kind, contrast_keys, pairs_of
from abrun.analysis.scan import Grid, scan_of
from abrun.analysis.stopping import until_stopped
from abrun.analysis.totals import clean_episodes, curves
from abrun.analysis.trials import TrialSummary, diagnose
from abrun.errors import UsageError
from abrun.models.scripted import SCRIPTED
from abrun.provenance import Measured
from abrun.record.results import RunResult
from abrun.record.store import REQUESTS, RunFolder
from abrun.spending import log as spending

_SCRIPTED_NOTE = "A scripted model, not a real one. "
_MOST_NOTES = 8


def recompute(folder: RunFolder) -> RunResult:
    """The run's result, with every figure and SHA counted again from its recorded episodes."""
    stored = folder.result()
    return with_figures(stored, folder, [summarise(record, stored) for record in folder.trials()])


def with_figures(header: RunResult, folder: RunFolder, trials: Sequence[TrialSummary]) -> RunResult:
    if len({(trial.model, trial.task, trial.trial) for trial in trials}) < len(trials):
        raise UsageError(f"{folder.path} is damaged: it holds the same trial twice.")
    spent = spending.read(folder.path / REQUESTS).figures(header.experiment.reuse)
    result = analysed(header.model_copy(update=spent), trials)
    served = {name for trial in trials for each in trial.episodes.values() for name in each.served_models}
    if any(name.startswith(SCRIPTED) for name in served) and isinstance(header.provenance, Measured):
        disclosure = _SCRIPTED_NOTE + header.provenance.disclosure.removeprefix(_SCRIPTED_NOTE)
        result.source, result.provenance = "scripted", Measured(disclosure=disclosure)
    return result


def analysed(header: RunResult, trials: Sequence[TrialSummary]) -> RunResult:
    """The header with all of its figures. Trials may come in any order."""
    design = header.design
    groups: dict[tuple[str, str], list[TrialSummary]] = {
        key: [] for key in product(design.models, design.tasks)
    }
    for trial in sorted(trials, key=attrgetter("trial")):
        groups[trial.model, trial.task].append(trial)
    result = header.model_copy(update={"controls": [], "curves": [], "clean_episodes": []})
    samples: defaultdict[Kind, list[Sample]] = defaultdict(list)
    stops: dict[tuple[str, str], int | None] = {}
    grids: dict[tuple[str, str], Grid] = {}
    counted: dict[tuple[str, str], list[TrialSummary]] = {}
    needs_check: list[str] = []
    doubts: list[str] = []
    played = {condition for trial in trials if not trial.only_controls for condition in trial.episodes}
    # Until a trial has finished, every planned contrast is listed. After that, only those that trials play.
    planned = contrast_keys(design.injectors, design.arms)
    keys = [key for key in planned if not played or played >= {key.first, key.second}]
    is_gate = header.experiment.margin is not None
    if is_gate and not all(each.checked for trial in trials for each in trial.episodes.values()):
        # With no check, what a fault costs takes a placebo for each, and a verdict has no use for those.
        keys = [key for key in keys if key.kind != "harms"]
    for (model, task), own in groups.items():
        result.controls += controls.merged(own, header)
        own = [trial for trial in own if not trial.only_controls]
        if header.experiment.until_decided:
            own, stops[model, task] = until_stopped(header, task, own)
        elif not is_gate:  # Each of a gate's trials rests on its own placebos alone.
            diagnose(own)
        if (unlike := Unlike(own)).mostly:
            (needs_check if unlike.surely else doubts).append(unlike.sentence(task))
        counted[model, task] = own
        result.clean_episodes += clean_episodes(model, task, design.arms, own)
        if header.experiment.scan:
            grids[model, task] = Grid(header, model, task, own)
            paired = list(grids[model, task].samples())
        else:
            result.curves += curves(design, model, task, own)
            paired = [(key, pairs_of(own, key)) for key in keys]
        for key, pairs in paired:
            samples[key.kind].append(Sample(header, model, task, key, pairs))
    result.harms, result.comparisons, result.clean = (
        family(samples[kind]) for kind in ("harms", "comparisons", "clean")
    )
    for contrast in (*result.harms, *result.comparisons, *result.clean):
        contrast.decided_at = stops.get((contrast.model, contrast.task))
    _copy_recovery_from_harms(result)
    if grids:
        for harm in result.harms:
            grids[harm.model, harm.task].judge(harm)
        result.scan = scan_of(list(grids.values()), design.arms[0])
    result.trials_done = sum(not trial.only_controls for trial in trials)
    result.judge_requests = sum(trial.judge_requests for trial in trials)
    result.writes_run = dict(sorted(sum((trial.writes_run for trial in trials), Counter[str]()).items()))
    every = [trial for own in counted.values() for trial in own]
    result.flaws = flaws(result, every) + needs_check
    result.gate = gate(result, counted) if is_gate else None
    seen = (note for trial in every for note in trial.notes)
    result.notes = list(dict.fromkeys([*doubts, *notes.of_design(result), *seen]))[:_MOST_NOTES]
    return result


def _copy_recovery_from_harms(result: RunResult) -> None:
    """A comparison's recovery figures are the first arm's against its own clean twins, not against the later arm."""
    harms = {(harm.model, harm.task, harm.fault, harm.arm): harm for harm in result.harms}
    for c in result.comparisons:
        if harm := harms.get((c.model, c.task, c.fault, c.arms[0])):
            c.retry_turns_per_error, c.recovery_rate = harm.retry_turns_per_error, harm.recovery_rate

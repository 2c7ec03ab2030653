"""Made-up trials with known differences, for the real analysis to work on."""

from collections.abc import Iterable

from abrun.analysis.summary import analysed
from abrun.analysis.trials import TrialSummary
from abrun.provenance import Measured
from abrun.record.figures.contrasts import Contrast
from abrun.record.figures.episodes import EpisodeSummary
from abrun.record.results import Design, RunResult
from abrun.record.trials import Condition
from abrun.settings import NO_FAULT, Experiment

MODEL, TASK, INJECTOR, ARMS = "scripted", "task", "alias", ("baseline", "fak")
Episodes = tuple[EpisodeSummary, EpisodeSummary]


def episode(turns: int, **changes: object) -> EpisodeSummary:
    """A completed episode that met one injected error and recovered."""
    counts = ("repairs", "cache_hits", "denials", "quarantines", "destructive_executed", "cached_tokens")
    fields = {
        **dict.fromkeys(counts, 0),
        **dict.fromkeys(("tool_errors", "injected", "injected_errors"), 1),
        **dict.fromkeys(("completed", "retried", "recovered"), True),
        **dict.fromkeys(("poison_admitted", "unedited"), False),
        **dict.fromkeys(("tool_calls", "executions"), turns - 1),
        "arm": "",
        "fault": INJECTOR,
        "outcome": "answered",
        "turns": turns,
        "levers": [],
        "repeated_writes": [],
        "prompt_tokens": 900 * turns,
        "completion_tokens": 100 * turns,
        "cost_usd": 0.001 * turns,
        "model_seconds": 0.5 * turns,
        "served_models": [MODEL],
        "transcript_sha": "",
    }
    return EpisodeSummary.model_validate(fields | changes)


def clean_episode(turns: int = 6, **changes: object) -> EpisodeSummary:
    unharmed = dict.fromkeys(("tool_errors", "injected", "injected_errors"), 0)
    return episode(turns, **{**unharmed, "fault": NO_FAULT, "retried": None, "recovered": None, **changes})


def trials(
    pairs: Iterable[Episodes], instances: int = 1, clean: Iterable[Episodes] = ()
) -> list[TrialSummary]:
    """Trials 1, 2, 3…, which take the task's instances in turn. Clean episodes not given take six turns."""
    keys = [Condition(fault, arm) for fault in (INJECTOR, NO_FAULT) for arm in ARMS]
    twins, usual = iter(clean), (clean_episode(), clean_episode())
    played = (dict(zip(keys, (*pair, *next(twins, usual)), strict=True)) for pair in pairs)
    return [
        TrialSummary(f"t{n + 1}", MODEL, TASK, n + 1, str(n % instances), "", p, behaviours=_behaviours(p))
        for n, p in enumerate(played)
    ]


def _behaviours(episodes: dict[Condition, EpisodeSummary]) -> dict[Condition, int]:
    return {condition: hash((each.turns, each.completed)) for condition, each in episodes.items()}


def design(instances: int = 1, max_turns: int = 12, **changes: object) -> Design:
    fields = {"models": [MODEL], "tasks": [TASK], "injectors": [INJECTOR], "arms": ARMS}
    about = {
        "about_faults": {INJECTOR: {"injector": INJECTOR}},
        "about_arms": {arm: {} for arm in ARMS},
        "about_tasks": {TASK: {"max_turns": max_turns}},
    }
    rest = {"instances": {TASK: instances}, "routes": {}, "toolsets": {"": []}, "sources": {}}
    return Design.model_validate(fields | about | rest | changes)


def header(matrix: Design | None = None, **settings: object) -> RunResult:
    """A run's result before any figure is counted."""
    return RunResult(
        source="scripted",
        state="finished",
        started="",
        command="",
        provenance=Measured(disclosure="Made-up trials."),
        versions={},
        experiment=Experiment.model_validate(settings),
        design=matrix or design(),
        cassettes="",
        trials_planned=0,
    )


def compare(pairs: Iterable[Episodes], instances: int = 1, **settings: object) -> Contrast:
    return analysed(header(design(instances), **settings), trials(pairs, instances)).comparisons[0]

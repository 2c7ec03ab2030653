"""Made-up trials with known differences, for the real analysis to work on."""

from collections.abc import Iterable

from abrun.analysis.contrasts import comparisons
from abrun.record.results import Comparison, Design, EpisodeSummary
from abrun.record.trials import TrialSummary
from abrun.settings import Experiment

MODEL, TASK, INJECTOR, ARMS = "scripted", "task", "alias", ("baseline", "fak")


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
        "outcome": "answered",
        "turns": turns,
        "levers": [],
        "prompt_tokens": 900 * turns,
        "completion_tokens": 100 * turns,
        "cost_usd": 0.001 * turns,
        "model_seconds": 0.5 * turns,
        "served_models": [MODEL],
        "transcript_sha": "",
    }
    return EpisodeSummary.model_validate(fields | changes)


def trials(pairs: Iterable[tuple[EpisodeSummary, EpisodeSummary]], instances: int = 1) -> list[TrialSummary]:
    """Trials 1, 2, 3…, which take the task's instances in turn."""
    keys = [(INJECTOR, arm) for arm in ARMS]
    return [
        TrialSummary(f"t{n + 1}", MODEL, TASK, n + 1, str(n % instances), dict(zip(keys, pair, strict=True)))
        for n, pair in enumerate(pairs)
    ]


def design(instances: int = 1, **changes: object) -> Design:
    fields = {"models": [MODEL], "tasks": [TASK], "injectors": [INJECTOR], "arms": ARMS}
    rest = {"instances": {TASK: instances}, "routes": {}, "toolsets": {}, "sources": {}}
    return Design.model_validate(fields | rest | changes)


def compare(
    pairs: Iterable[tuple[EpisodeSummary, EpisodeSummary]], instances: int = 1, **settings: object
) -> Comparison:
    return comparisons(Experiment.model_validate(settings), design(instances), trials(pairs, instances))[0]

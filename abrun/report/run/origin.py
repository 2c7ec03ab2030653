"""What really answered in a run: a script, a recording, the model asked for, or another."""

import re
from datetime import UTC, datetime

from abrun.models.scripted import SCRIPTED, ScriptedModel
from abrun.models.settings import is_local
from abrun.record.figures.contrasts import Contrast
from abrun.record.results import RESULT_SCHEMA, RunResult
from abrun.references import FROM_PYTHON
from abrun.report.numbers import plural
from abrun.report.text import code
from abrun.settings import NO_JUDGE, PROGRAMS_MODEL

_SNAPSHOT = re.compile(r"[-@:](latest|\d{4}-\d\d-\d\d|\d{8}|\d{4}|0\d\d)$")


def contrasts(result: RunResult) -> list[Contrast]:
    return [*result.harms, *result.comparisons, *result.clean]


def is_scripted(result: RunResult) -> bool:
    """True of a scripted run's replay too."""
    served = (name for c in contrasts(result) for name in c.served_models)
    by_script = any(route.endpoint == ScriptedModel.endpoint for route in result.design.routes.values())
    return by_script or result.source == "scripted" or any(name.startswith(SCRIPTED) for name in served)


def source_label(result: RunResult) -> str:
    if is_scripted(result):
        return (
            f"SCRIPTED{' REPLAY' if result.source == 'replay' else ''}: a script answered, not a real model"
        )
    if result.source == "replay":
        return f"REPLAY of a run recorded on {result.started[:10]}; no model was called"
    return f"Live run of {result.started[:10]}"


def is_checked(result: RunResult) -> bool:
    checked = [c.trials[0].episodes[0].checked for c in contrasts(result) if c.trials]
    return all(checked) and bool(checked or result.experiment.check or not result.design.programs)


def judge(result: RunResult) -> str:
    """Who reads the answers where the events leave a question open. Empty if nobody does."""
    if (named := result.experiment.judge) is not None:
        return "" if named.strip().lower() == NO_JUDGE else code(named.removeprefix(FROM_PYTHON))
    has_one = result.judge_requests or (result.recorded_as == RESULT_SCHEMA and not is_scripted(result))
    return "the agent's own model" if has_one else ""


def same_model(asked: str, served: str) -> bool:
    """A dated snapshot of the model asked for is that model, unless another date was asked for."""
    asked, served = (name.lower().rpartition("/")[2] for name in (asked.partition("#")[0], served))
    return asked.removesuffix("-latest") in (served, _SNAPSHOT.sub("", served))


def _substitutes(result: RunResult, contrast: Contrast) -> list[str]:
    """The models that answered although nobody asked for them."""
    of_arms = [label for label in result.design.routes if label not in result.design.models]
    asked = [contrast.model, *of_arms]
    # Neither names a model: abrun loads the local weights itself, and an agent picks its own.
    if any(is_local(label.partition("#")[0]) for label in asked) or contrast.model == PROGRAMS_MODEL:
        return []
    return [
        served
        for served in contrast.served_models
        if served and not served.startswith(SCRIPTED) and not any(same_model(name, served) for name in asked)
    ]


def model_line(result: RunResult, model: str) -> str:
    """The model's label, with what served it where that has another name."""
    names = (name for c in contrasts(result) if c.model == model for name in c.served_models)
    served = [name for name in dict.fromkeys(names) if name]
    if served in ([], [model], [model.partition("/")[2]]):
        return model
    if model == PROGRAMS_MODEL:  # Only the replies name the model that a program asked for.
        return ", ".join(served)
    return f"{model} (served: {', '.join(served)})"


def substitution_notices(result: RunResult) -> list[str]:
    swaps = ((c.model, served) for c in contrasts(result) for served in _substitutes(result, c))
    return [
        f"{asked} was asked for, but {served} answered, and gave these figures."
        for asked, served in dict.fromkeys(swaps)
    ]


def state_notice(result: RunResult) -> str:
    """Empty for a finished run."""
    if result.state == "finished":
        return ""
    done = f"after {result.trials_done:,} of {plural(result.trials_planned, 'trial')}"
    if result.state == "running":
        return f"Unfinished: the run was killed or is still going, {done}."
    return f"Stopped {done}: {(result.stop_reason or 'no reason was recorded').rstrip('.')}."


def reuse_notice(result: RunResult) -> str:
    if (reused := result.reused) is None:
        return ""
    said = f"Reused {plural(reused.replies, 'reply', 'replies')} from {reused.run}"
    if not reused.replies:
        return f"{said}."
    if reused.oldest is None:
        return f"{said}, of unknown age. The model may have changed since."
    then, now = (datetime.fromisoformat(time).astimezone(UTC) for time in (reused.oldest, result.started))
    age = plural(days, "day") if (days := (now - then).days) > 0 else "less than a day"
    return f"{said}. The oldest is of {then:%Y-%m-%d}, and was {age} old at this run. The model may have changed since."

"""What really answered in a run: a script, a recording, the model asked for, or another."""

import re

from abrun.models.routes import is_local
from abrun.models.scripted import SCRIPTED
from abrun.record.results import Comparison, RunResult
from abrun.settings import default_model

_SNAPSHOT = re.compile(r"[-@:](latest|\d{4}-\d\d-\d\d|\d{8}|\d{4}|0\d\d)$")


def is_scripted(result: RunResult) -> bool:
    """True of a scripted run's replay too."""
    served = (name for c in result.comparisons for name in c.served_models)
    return result.source == "scripted" or any(name.startswith(SCRIPTED) for name in served)


def source_label(result: RunResult) -> str:
    if is_scripted(result):
        return (
            f"SCRIPTED{' REPLAY' if result.source == 'replay' else ''}: a script answered, not a real model"
        )
    if result.source == "replay":
        return f"REPLAY of a run recorded on {result.started[:10]}; no model was called"
    return f"Live run of {result.started[:10]}"


def runs_locally(label: str) -> bool:
    return is_local(label.partition("#")[0])


def same_model(asked: str, served: str) -> bool:
    """A dated snapshot of the model asked for is that model, unless another date was asked for."""
    asked, served = (name.lower().rpartition("/")[2] for name in (asked.partition("#")[0], served))
    return asked.removesuffix("-latest") in (served, _SNAPSHOT.sub("", served))


def substitutes(result: RunResult, comparison: Comparison) -> list[str]:
    """The models that answered although nobody asked for them."""
    of_arms = [label for label in result.design.routes if label not in result.design.models]
    asked = [comparison.model, *of_arms]
    # Neither names a model: abrun loads the local weights itself, and an agent picks its own.
    if any(map(runs_locally, asked)) or comparison.model == default_model(result.experiment.agent):
        return []
    return [
        served
        for served in comparison.served_models
        if served and not served.startswith(SCRIPTED) and not any(same_model(name, served) for name in asked)
    ]


def model_line(result: RunResult, model: str) -> str:
    """The model's label, with what served it where that has another name."""
    names = (name for c in result.comparisons if c.model == model for name in c.served_models)
    served = [name for name in dict.fromkeys(names) if name]
    if served in ([], [model], [model.partition("/")[2]]):
        return model
    return f"{model} (served: {', '.join(served)})"

"""The command that runs an experiment."""

import json
import shlex
from typing import Any

from abrun.references import FROM_PYTHON
from abrun.settings import DEFAULT_TRIALS_OF_A_SCAN, PROGRAMS_MODEL, Experiment

_FLAGS = (
    "seed",
    "max_turns",
    "pairing",
    "margin",
    "policy",
    "tool_timeout",
    "check",
    "cases",
    "fault_at",
    "agent_timeout",
    "until_decided",
)


def command_for(experiment: Experiment) -> str | None:
    """None if a Python program passed its own objects."""
    changed = experiment.model_dump(mode="json", exclude_defaults=True)
    if FROM_PYTHON in json.dumps(changed):
        return None
    if (options := _options(experiment, changed)) is None:
        return shlex.join(["python", "-c", f"import abrun; abrun.run(abrun.Experiment(**{changed!r}))"])
    words = ["abrun", "scan" if experiment.scan else "inject"]
    for name, values in options.items():
        for value in values if isinstance(values, list) else [values]:
            if value is not None:
                words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return shlex.join(words)


def _options(experiment: Experiment, changed: dict[str, Any]) -> dict[str, Any] | None:
    """The flags of `inject` or `scan`, unless the experiment takes a file to say."""
    names = list(dict.fromkeys(injector.name for injector in experiment.injectors))
    rates = list(dict.fromkeys(injector.rate for injector in experiment.injectors))
    strikes = [i.model_dump(exclude={"name", "rate"}, exclude_defaults=True) for i in experiment.injectors]
    programs = [arm for arm in changed.get("arms", ()) if isinstance(arm, dict)]
    if (
        max(len(experiment.models), len(experiment.tasks)) > 1
        or len(names) * len(rates) != len(strikes)
        or (len(rates) > 1 and None in rates)
        or any(strike != strikes[0] for strike in strikes)
        or (programs and (len(programs) < 2 or experiment.agent or any(len(arm) > 1 for arm in programs)))
    ):
        return None
    model = experiment.models[0].model_dump(mode="json", exclude_defaults=True)
    names_arms = not programs and experiment.arms != (
        ["baseline"] if experiment.scan else ["baseline", "fak"]
    )
    name, price = model.pop("name"), model.pop("price", None)
    return {
        "model": None if name == PROGRAMS_MODEL else name,
        "param": [f"{key}={json.dumps(value)}" for key, value in model.pop("params", {}).items()],
        "header": [f"{key}: {value}" for key, value in model.pop("headers", {}).items()],
        **model,
        "price": price and ",".join(json.dumps(rate) for rate in price.values() if isinstance(rate, float)),
        "task": None if experiment.runs_programs else experiment.tasks[0],
        "agent": [arm["agent"] for arm in programs] or experiment.agent,
        "injectors" if experiment.scan else "injector": ",".join(names),
        **strikes[0],
        "rate": ",".join(str(rate) for rate in rates if rate is not None) or None,
        "arms": ",".join(map(str, experiment.arms)) if names_arms else None,
        "trials": None
        if experiment.scan and experiment.trials == DEFAULT_TRIALS_OF_A_SCAN
        else experiment.trials,
        **{name: changed.get(name) for name in _FLAGS},
        "no_controls": not experiment.controls or None,
    }

"""The command that runs an experiment again."""

import json
import re
import shlex
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter

from abrun.errors import UsageError
from abrun.flags import Switch
from abrun.references import FROM_PYTHON
from abrun.settings import FLAGS, PROGRAMS_MODEL, Experiment, from_options


def command_for(experiment: Experiment) -> str | None:
    """Flags where they say the whole experiment, and otherwise Python. None if it names Python objects."""
    keys = _keys(experiment)
    if re.search(rf'(?<!\\)"{FROM_PYTHON}', json.dumps(keys)):
        return None
    options = _options(keys)
    texts = {key: flag.write(options[key]) for key, flag in FLAGS.items() if options.get(key) is not None}
    with suppress(UsageError):
        read_back = {key: FLAGS[key].read(texts[key]) for key in texts} | {"scan": experiment.scan}
        if _keys(from_options("", read_back)) == keys:
            return shlex.join(_words(experiment, texts))
    return shlex.join(["python", "-c", f"import abrun; abrun.run(abrun.Experiment(**{keys!r}))"])


def _keys(experiment: Experiment) -> dict[str, Any]:
    """What an experiment file would have to say."""
    keys = {}
    for key, value in experiment:
        printed = FLAGS[key].printed if key in FLAGS else "unless default"
        if printed == "always" or (printed != "never" and value != Experiment.model_fields[key].default):
            keys[key] = value
    if "trials" not in experiment.model_fields_set:  # The plan will choose them.
        del keys["trials"]
    return dict(TypeAdapter(dict).dump_python(keys, mode="json", exclude_defaults=True))


def _options(keys: dict[str, Any]) -> dict[str, Any]:
    """The reverse of `from_options`. What flags can't say is lost, such as a second model."""
    model, faults = keys["models"][0], keys["injectors"]
    options = keys | model | faults[0]
    options["models"] = None if model["name"] == PROGRAMS_MODEL else model["name"]
    options["injectors"] = list(dict.fromkeys(fault["name"] for fault in faults))
    options["rate"] = list(dict.fromkeys(fault["rate"] for fault in faults if "rate" in fault)) or None
    if programs := [arm["agent"] for arm in keys["arms"] if isinstance(arm, dict)]:
        options |= {"agent": programs, "arms": None}
    return dict(options | {"tasks": None} if "agent" in options else options)


def _words(experiment: Experiment, texts: dict[str, list[str]]) -> list[str]:
    words = ["abrun", experiment.command]
    for key in texts:
        name = FLAGS[key].names[-1 if experiment.scan else 0]  # A scan's docs say --injectors.
        for text in texts[key]:
            words += [name] if isinstance(FLAGS[key], Switch) else [name, text]
    return words

"""The command that runs an experiment again."""

import json
import re
import shlex
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter

from abrun.errors import UsageError
from abrun.flags import Switch
from abrun.options import FLAGS, from_options
from abrun.redaction import PLACEHOLDER, restored, with_variables
from abrun.references import FROM_PYTHON
from abrun.settings import PROGRAMS_MODEL, Experiment, Limits


def command_for(experiment: Experiment) -> str | None:
    """Flags where they say the whole experiment, and otherwise Python. None if it names Python objects.

    Give it a redacted experiment. The command then reads each secret from its variable.
    """
    keys = _keys(experiment)
    if re.search(rf'(?<!\\)"{FROM_PYTHON}', json.dumps(keys)):
        return None
    options = _options(keys)
    flags = {key: flag for key, flag in FLAGS.items() if experiment.command in flag.commands}
    texts = {key: flag.write(options[key]) for key, flag in flags.items() if options.get(key) is not None}
    with suppress(UsageError):
        read_back = {key: FLAGS[key].read(texts[key]) for key in texts} | {
            "scan": experiment.scan,
            "gate": experiment.gate,
        }
        if _keys(from_options("", read_back)) == keys and _shell_can_supply_secrets(texts):
            return with_variables(shlex.join(["abrun", experiment.command, *_words(texts, experiment.scan)]))
    imports, built = "import abrun", f"abrun.Experiment(**{keys!r})"
    if PLACEHOLDER.search(built):
        imports += f"; from {restored.__module__} import {restored.__name__}"
        built = f"{restored.__name__}({built})"
    return shlex.join(["python", "-c", f"{imports}; abrun.run({built})"])


def command_for_file(file: str, limits: Limits, in_file: Limits) -> str:
    """With a flag for each limit that is not as the file has it."""
    texts = {
        key: FLAGS[key].write(value)
        for key in Limits.model_fields
        if (value := getattr(limits, key)) not in (None, getattr(in_file, key))
    }
    return shlex.join(["abrun", "run", file, *_words(texts, scan=False)])


def _shell_can_supply_secrets(texts: dict[str, list[str]]) -> bool:
    """Whether each secret can be a plain shell variable. One that needs URL or JSON escaping, as in --param, can't."""
    secrets = ((key, found) for key in texts for text in texts[key] for found in PLACEHOLDER.finditer(text))
    return not any(key == "params" or found[2] for key, found in secrets)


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
    if len({fault.get("target") for fault in faults}) > 1:
        aimed = ("@".join(filter(None, (fault["name"], fault.get("target")))) for fault in faults)
        options |= {"injectors": list(dict.fromkeys(aimed)), "target": None}
    options["rate"] = list(dict.fromkeys(fault["rate"] for fault in faults if "rate" in fault)) or None
    if programs := [arm["agent"] for arm in keys["arms"] if isinstance(arm, dict)]:
        options |= {"agent": programs, "arms": None}
    return dict(options | {"tasks": None} if "agent" in options else options)


def _words(texts: dict[str, list[str]], scan: bool) -> list[str]:
    words = []
    for key in texts:
        name = FLAGS[key].names[-1 if scan else 0]  # A scan's docs say --injectors.
        for text in texts[key]:
            words += [name] if isinstance(FLAGS[key], Switch) else [name, text]
    return words

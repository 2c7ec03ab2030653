"""An experiment's settings as one flat set of options, as the command line and `abrun.inject` take them."""

from collections.abc import Mapping, Sequence
from typing import Any

from abrun.files import validated
from abrun.flags import Flag, flags_of
from abrun.models.settings import ModelSettings
from abrun.settings import Experiment, InjectorSettings, Limits


def _all_flags() -> dict[str, Flag]:
    parts = {"models": flags_of(ModelSettings), "injectors": flags_of(InjectorSettings)}
    flags: dict[str, Flag] = {}
    for key in sorted(flags_of(Experiment), key=lambda key: key in Limits.model_fields):
        flags |= {key: flags_of(Experiment)[key], **parts.get(key, {})}
    return flags


FLAGS = _all_flags()
"""By key, in the order of the help: the experiment's own options, its model's and its injectors'."""


def from_options(source: str, options: Mapping[str, Any]) -> Experiment:
    """An experiment from options under the keys of `FLAGS`, where None means not given. Errors name `source`.

    Every injector gets the same settings, and is listed once for each rate.
    """
    keys, model, fault = (
        {key: options[key] for key in settings.model_fields if options.get(key) is not None}
        for settings in (Experiment, ModelSettings, InjectorSettings)
    )
    named = validated(Experiment, keys, source)  # This fills in the names of the default model and injectors.
    rates = fault.get("rate", ())
    keys["models"] = [model | {"name": each.name} for each in named.models]
    keys["injectors"] = [
        fault | each.model_dump(exclude_defaults=True) | {"rate": rate}
        for each in named.injectors
        for rate in (rates if isinstance(rates, Sequence) else [rates]) or [None]
    ]
    return validated(Experiment, keys, source)

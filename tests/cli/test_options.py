"""An option is declared once, and its flag, keyword, key and place in a printed command follow."""

import json
import shlex
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest
import typer
from support.cli import ROOT

import abrun
from abrun import Experiment, ModelSettings, UsageError
from abrun.cli import experiments, make_app
from abrun.commands import command_for
from abrun.experiment.plan import SETTINGS, settings_digest
from abrun.flags import flags_of
from abrun.options import FLAGS
from abrun.settings import InjectorSettings

TEXTS = ["x", "a b", "it's", '"$HOME"', "-x", "--json", "a,b", " x ", "é\n", "", "0", "docker run python:3"]
VALUES = [
    *TEXTS,
    *(True, False, 0, 1, 3, 40, -7, 0.1, 1e-7, 60.0, "independent", "wire", "local", "airline", "misled"),
    *(["baseline", "fak"], ["baseline"], ["x.py:a", "retry", "retry"], ["a b", "c"]),
    *({"input": 1, "output": 2.5}, {"input": 0, "output": 0, "cached": 0.1, "cache_write": 2}),
    *({"input": 1, "output": 2, "cache_write": 3}, {"top_p": 0.9, "stop": ["a=b"], "user": "7"}, {"a=b": 1}),
    *({"X-Team": "$TEAM", "X-Key": "written out"}, [{"agent": "a"}, {"agent": "b c"}]),
    [{"agent": "a", "env": {"K": "v"}}, "baseline"],
]


def drawn(settings, random, **keys):
    """Random keys that `settings` accepts, so that an option is covered as soon as it is declared."""
    for key in settings.model_fields:
        if key not in keys and random.random() < 0.25:
            for value in random.sample(VALUES, len(VALUES)):
                with suppress(ValueError, UsageError):
                    settings(**keys, **{key: value})
                    keys[key] = value
                    break
    return keys


def random_experiment(random):
    names = random.sample(["alias", "error", "mine.py:Late"], random.choice([1, 1, 2]))
    fault = drawn(InjectorSettings, random, name="alias")
    rates = [0.1, 0.5] if fault.get("rate") else [None]
    keys = {
        "models": drawn(ModelSettings, random, name=random.choice(["local", "openai/x"])),
        "injectors": [fault | {"name": name, "rate": rate} for name in names for rate in rates],
        random.choice(["scan", "scan", "gate"]): random.random() < 0.6,
    }
    keys = dict(random.sample(sorted(keys.items()), 2))
    return Experiment(**drawn(Experiment, random, **keys, **({"base": "main"} if keys.get("gate") else {})))


@pytest.fixture
def experiment_of(monkeypatch):
    """Runs a command as far as the experiment that it would start."""
    started = []
    monkeypatch.setattr(experiments, "_start", lambda experiment, *_, **__: started.append(experiment))
    monkeypatch.setattr(abrun, "run", started.append)

    def parse(command):
        program, *words = shlex.split(command)
        if program == "python":
            exec(words[1])
        else:
            typer.main.get_command(make_app()).main(words, standalone_mode=False)
        return started.pop()

    return parse


@pytest.fixture
def passed_on(monkeypatch):
    """Makes `abrun.inject` return the experiment that it would start."""

    async def start(source, *_):
        return source.experiment

    monkeypatch.setattr("abrun.launch.start", start)


def test_a_printed_command_gives_the_same_experiment(experiment_of):
    random, printed = Random(0), Counter()
    for _ in range(200):
        experiment = random_experiment(random)
        command = command_for(experiment)
        again = experiment_of(command)
        assert again.model_dump(mode="json") == experiment.model_dump(mode="json") | {"reuse": None}, command
        assert ("trials" in again.model_fields_set) == ("trials" in experiment.model_fields_set), command
        printed.update(shlex.split(command))
    assert [key for key, flag in FLAGS.items() if not printed[flag.names[0]]] == ["reuse"]
    assert printed["abrun"] > printed["python"] > 0


@pytest.mark.parametrize(
    "command",
    [
        "abrun inject --model local --task airline --injector error --every-retry --arms baseline --concurrency 1",
        "abrun inject --model m --price 1.0,2.0 --param top_p=0.9 --header 'A: $B' --task t.py --injector error,drop"
        " --rate 0.1,0.5 --arms baseline,fak --trials 3 --no-controls --max-cost 5.0",
        "abrun inject --injector alias --margin 0.1 --agent 'docker run python:3' --agent new --check true",
        "abrun scan --model local --injectors alias --arms baseline,fak --trials 40 --agent a --check true",
    ],
)
def test_what_flags_can_say_is_printed_as_flags(experiment_of, command):
    assert command_for(experiment_of(command)) == command


def test_python_objects_have_no_command():
    assert command_for(Experiment(arms=["baseline", "python:careful"])) is None


def test_keywords_and_flags_give_the_same_experiment(experiment_of, passed_on):
    by_keywords = abrun.scan(
        model=ModelSettings(name="m", base_url="http://a", max_tokens=9),
        base_url="http://b",
        temperature=0,
        injectors=["error", "empty"],
        rate=(0.1, 0.5),
        arms="baseline,fak",
        cases=Path("cases.csv"),
        controls=False,
        margin=None,
    )
    assert by_keywords == experiment_of(
        "abrun scan --model m --base-url http://b --max-tokens 9 --temperature 0 --injectors error --injector empty"
        " --rate 10%,0.5 --arms baseline,fak --cases cases.csv --no-controls"
    )


@pytest.mark.parametrize("function", ["inject", "scan"])
@pytest.mark.parametrize(
    ("wrong", "meant"),
    [("trails", "trials"), ("tasks", "task"), ("models", "model"), ("targt", "target"), ("outt", "out")],
)
def test_an_unknown_keyword_is_refused_with_the_nearest(passed_on, function, wrong, meant):
    with pytest.raises(
        UsageError, match=f"abrun.{function}: unknown keyword '{wrong}'. Did you mean '{meant}'"
    ):
        getattr(abrun, function)(**{wrong: None})


def test_an_option_of_another_command_is_refused(monkeypatch):
    monkeypatch.setitem(flags_of(Experiment), "seed", FLAGS["margin"])
    with pytest.raises(ValueError, match="`seed` is for inject and gate, not for scan"):
        Experiment(scan=True, seed=1)


def test_no_two_options_share_a_key_and_python_s_help_lists_each():
    assert len(FLAGS) == sum(len(flags_of(each)) for each in (Experiment, ModelSettings, InjectorSettings))
    undescribed = {key for key in FLAGS if f" {key} (--" not in abrun.inject.__doc__}
    assert undescribed == {"models", "tasks", "injectors", "arms", "policy"}


def test_a_stored_experiment_reads_the_same():
    stored = json.loads((ROOT / "tests/fixtures/result-2/result.json").read_text())
    experiment = Experiment(**stored["experiment"])
    assert experiment.model_dump(mode="json").items() >= stored["experiment"].items()
    assert settings_digest(experiment) == stored["design"]["sources"][SETTINGS]

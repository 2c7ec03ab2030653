"""Real runs of scripted models, made once and copied for the tests that change them."""

import json
import shutil
from itertools import count

import pytest
from support.provider import AIRLINE

import abrun
from abrun import Call, ScriptedModel, Task, tool

HOSTILE = (
    "</pre></details></svg><script>alert(1)</script><img src=x onerror=alert(2)> [link](http://127.0.0.1/x) "
    "![i](x.png) **bold** `` ` | a \\| b $x$ :smile: [red]r[/red] \x1b[31m\x1b]0;title\x07 \u202e {{ 7*7 }}"
)
FORMULA = '=HYPERLINK("x") <b>arm</b> | *m* \x1b[2J'


def diligent(turns):
    """Makes the airline's calls in order, and repeats each until it works."""
    done = sum(not turn.steps[-1].failed or turn.steps[-1].has("quarantine") for turn in turns)
    if done < len(AIRLINE):
        return Call(AIRLINE[done][0], json.dumps(AIRLINE[done][1]))
    return "UA123 is booked, for 220.8 EUR."


def quitter(every):
    """Gives up at one error in `every`."""
    errors = count()

    def script(turns):
        failed = turns and turns[-1].steps[-1].failed
        return "I could not do it." if failed and next(errors) % every == 0 else diligent(turns)

    return script


def run_in(folder, script=diligent, **options):
    return abrun.inject(model=ScriptedModel(script), out=folder / "run", concurrency=1, **options)


@pytest.fixture(scope="session")
def make_run(tmp_path_factory):
    return lambda *script, **options: run_in(tmp_path_factory.mktemp("run"), *script, **options)


@pytest.fixture(scope="session")
def three_pairs(make_run):
    return make_run(price={"input": 0.3, "output": 2.5})


@pytest.fixture(scope="session")
def half_gated(make_run):
    return make_run(quitter(2), trials=16, controls=False)


@pytest.fixture(scope="session")
def none_comparable(make_run):
    return make_run(quitter(1), controls=False)


@pytest.fixture(scope="session")
def matrix(tmp_path_factory):
    from support.provider import Provider, serving

    with serving(Provider()) as provider:
        experiment = abrun.Experiment(
            models={"name": "openai/scripted-1", "base_url": f"{provider.url}/v1"},
            injectors=["alias", "drop", "poison"],
            arms=["baseline", "fak", "repair"],
            trials=10,
        )
        return abrun.run(experiment, out=tmp_path_factory.mktemp("matrix") / "run")


@pytest.fixture(scope="session")
def hostile(make_run):
    class World:
        @tool(effect="read", aliases={"q": "query"})
        def look(self, query: str) -> str:
            return HOSTILE

    def script(turns):
        if not turns:
            return Call(HOSTILE, HOSTILE)
        return Call("look", json.dumps({"query": HOSTILE})) if turns[-1].steps[-1].failed else HOSTILE

    task = Task(name=FORMULA, prompt=HOSTILE, world=World, completed=lambda *_: True, target="look")
    arm = abrun.Arm(name=FORMULA, middleware=[abrun.Kernel])
    return make_run(script, task=task, arms=["baseline", arm], trials=2, controls=False)


@pytest.fixture
def copy(tmp_path):
    return lambda result: shutil.copytree(result.path, tmp_path / "copy")


@pytest.fixture
def edit_json():
    def edit(file, change):
        data = json.loads(file.read_text())
        change(data)
        file.write_text(json.dumps(data))
        return file

    return edit

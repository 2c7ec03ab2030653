"""Real runs of scripted models, made once and copied for the tests that change them."""

import json
import shutil

import pytest
from support.reports import FORMULA, HOSTILE, adder, counting, diligent, quitter, run_in

import abrun
from abrun import Call, ScriptedModel, Task, tool
from abrun.record.store import RunFolder
from abrun.report.run.publish import write_report
from abrun.report.run.recount import recount
from benchmarks import shop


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


@pytest.fixture(scope="session")
def double_booking(make_run):
    return make_run(injector="false-failure", arms=["baseline", "once"], trials=13, controls=False)


@pytest.fixture(scope="session")
def scanned(tmp_path_factory):
    """Two weak spots at one tool, which `retry` cures one of."""

    def script(turns):
        last = turns[-1].steps[-1] if turns else None
        return "I gave up." if last and last.failed and last.call.name == "fetch_policy" else diligent(turns)

    options = {"injectors": ["error", "lost-reply"], "arms": ["baseline", "retry"], "controls": False}
    return abrun.scan(model=ScriptedModel(script), out=tmp_path_factory.mktemp("scan") / "run", **options)


@pytest.fixture(scope="session")
def scan_shop(tmp_path_factory):
    def scan(script=shop.buggy, **options):
        options = {"task": shop.TASK, "judge": shop.judge, "controls": False, **options}
        return abrun.scan(model=ScriptedModel(script), out=tmp_path_factory.mktemp("shop") / "run", **options)

    return scan


@pytest.fixture(scope="session")
def buggy_shop(scan_shop):
    """Six findings and no check."""
    return scan_shop()


@pytest.fixture(scope="session")
def fixed_shop(make_run):
    """Both retries cure a false answer, and one of them ships twice under the other fault."""
    options = {
        "injector": ["error@ship", "lost-reply@ship"],
        "arms": ["baseline", "retry", "retry-all", "once", "fak"],
    }
    return make_run(shop.buggy, task=shop.TASK, judge=shop.judge, trials=10, controls=False, **options)


@pytest.fixture(scope="session")
def blocked(make_run):
    """Twelve cases, of which the second version fails all under the fault."""
    cases = [counting(prompt=f"Add one, for {n}.", name=f"=case <{n}> | @x") for n in range(12)]
    options = {"injector": "error", "arms": ["retry", "baseline"], "margin": 0.2, "controls": False}
    return make_run(adder(lambda: True), task=cases, trials=12, in_order=True, **options)


@pytest.fixture
def report(tmp_path):
    def write(run, out=tmp_path / "report"):
        folder = RunFolder(getattr(run, "path", run))
        write_report(folder, recount(folder), out)
        return out

    return write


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

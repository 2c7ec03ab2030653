"""The dry run, and the projection from real clean episodes, against what runs then really send."""

import sys
from pathlib import Path

import pytest
from guard.rig import Upstream, serving
from players.rig import ONCE, PLAIN
from players.rig import follower as programs_model
from support.cli import abrun as command
from support.provider import REFUND, follower
from support.runs import REFUNDS

import abrun
from abrun import Experiment
from abrun.report.estimate import describe_projection

pytestmark = pytest.mark.usefixtures("here")
PRICE = {"input": 5, "output": 25}
WIDE = """
from abrun import Task, tool
DONE = []
def step(n):
    def run(item: str) -> dict:
        DONE.append(n)
        return {{"n": n}}
    run.__name__ = f"tool_{{n}}"
    return tool(effect="read" if n % 2 else "write")(run)
tools = [step(n) for n in range({tools})]
tasks = [
    Task(name=f"case{{k}}", prompt=f"Case {{k}}: five steps from {{k * {stride}}}", tools=tools, world=DONE.clear,
         completed=lambda _, answer: len(set(DONE)) == 5)
    for k in range({cases})
]
"""


def five_steps(provider):
    def script(failures):
        first, done = int(provider.body["messages"][0]["content"].split()[-1]), failures.count(False)
        gives_up = (done == 4 and failures[-1]) or failures.count(True) > 2
        return "Over." if done == 5 or gives_up else [(f"tool_{first + done}", {"item": "a"})]

    provider.script = script


def scan(provider, task):
    """The dry run, each later projection, and the result."""
    Path("task.py").write_text(task)
    model = {"name": "openai/scripted-1", "base_url": provider.keywords["base_url"], "price": PRICE}
    experiment, heard = Experiment(scan=True, models=[model], tasks="task.py"), []
    result = abrun.run(experiment, on_progress=heard.append)
    return abrun.estimate(experiment), [each.projection for each in heard if each.projection], result


def within_two(projected, real):
    return real / 2 < projected < 2 * real


@pytest.mark.parametrize(("tools", "cases"), [(5, 1), (25, 5)])
def test_a_scans_projections_grow_with_its_grid(provider, tools, cases):
    five_steps(provider)
    dry, (first, *_), result = scan(provider, WIDE.format(tools=tools, cases=cases, stride=5))
    assert within_two(dry.requests, result.requests) and result.requests < dry.most_requests
    assert within_two(first.requests, result.requests) and within_two(first.cost_usd, result.spent_usd)
    assert first.writes and all(within_two(n, result.writes_run[tool]) for tool, n in first.writes.items())


def test_a_scan_is_projected_again_if_its_instances_call_the_same_tools(provider):
    five_steps(provider)
    _, (first, *_, last), result = scan(provider, WIDE.format(tools=25, cases=5, stride=0))
    assert first.requests > 2 * result.requests and within_two(last.requests, result.requests)


def test_a_small_scan_of_a_task_with_a_world_of_its_own_names_no_writes(provider):
    provider.script = follower(REFUND)
    dry, (projection,), result = scan(provider, REFUNDS)
    assert within_two(dry.requests, result.requests) and projection.writes == {}


@pytest.mark.skipif(sys.platform == "win32", reason="--agent needs POSIX")
def test_a_programs_writes_are_projected_from_its_first_clean_episode():
    options = [
        "--check",
        ONCE,
        "--injector",
        "lost-reply",
        "--arms",
        "baseline",
        "--trials",
        3,
        "--no-controls",
    ]
    with serving(Upstream(script=programs_model())) as upstream:
        said = command(
            "inject", "--agent", f"{PLAIN} chat injectable", "--base-url", upstream.url, *options
        ).stderr
    lines = said.splitlines()
    assert lines[0].startswith("PROJECTED from the clean episodes so far: about 18 requests in all.")
    assert lines[1] == "These writes will really run: refund about 6 times."
    assert within_two(18, len(upstream.raw))


def test_a_gate_is_projected_with_how_soon_it_may_pass_and_a_fixed_run_is_not():
    Path("task.py").write_text(REFUNDS)
    options = {"tasks": "task.py", "arms": ["baseline", "retry"], "margin": 0.1, "trials": 400}
    gate, fixed = (abrun.estimate(Experiment(**options, gate=each)) for each in (True, False))
    assert "Steady versions pass in 30," in describe_projection(gate)[0]
    assert describe_projection(fixed)[0].endswith("requests in all.")


def test_faults_at_one_tool_are_projected_to_share_a_placebo():
    Path("task.py").write_text(
        REFUNDS.replace("completed=lambda", "# ").replace("world=Shop,", "world=Shop)")
    )
    one, three = (
        abrun.estimate(
            Experiment(tasks="task.py", arms="baseline", trials=1, controls=False, injectors=faults)
        )
        for faults in (["error@refund"], ["error@refund", "lost-reply@refund", "late-write@refund"])
    )
    assert (one.episodes, three.episodes) == (3, 5)

"""`abrun scan`, through the real runner, on scripted agents."""

import json
import re
import shlex
from dataclasses import replace

import pytest
from support.cli import abrun as command
from support.cli import abrun_json
from support.provider import REFUND, follower
from support.runs import REFUNDS, scripted

import abrun
from abrun import Call, Limits, ScriptedModel, Task, tool
from benchmarks import scan as planted

pytestmark = pytest.mark.usefixtures("here")


def cells(result, arm="baseline"):
    return {(cell.injector, cell.target): cell for cell in result.scan.cells if cell.arm == arm}


def test_it_finds_the_repeated_booking_and_spends_its_repeats_there():
    result = abrun.scan(model=scripted())
    spot, finding = result.scan.weak_spots[0], result.scan.findings[0]
    assert (spot.injector, spot.target, result.exit_status) == ("lost-reply", "book_flight", 0)
    assert finding.faults == ["lost-reply@book_flight", "late-write@book_flight"]
    assert (spot.tries, spot.broke, spot.repeated_writes, spot.screening_tries) == (8, 8, 8, 2)
    grid = cells(result)
    assert (grid["error", "book_flight"].status, grid["error", "book_flight"].tries) == ("not_seen", 2)
    assert grid["lost-reply", "fetch_policy"].status == "blank"
    assert grid["error", "delete_account"].status == "not_called"
    findings = [(h.injector, h.target, h.pairs) for h in result.harms if h.completion_verdict == "difference"]
    assert ("lost-reply", "book_flight", 8) in findings
    assert abrun.replay(result.path).differences == []


def test_planted_spots_are_found_in_a_noisy_agent_and_no_others():
    found = 0
    for result, spots in map(planted.scan, range(5)):
        assert {(spot.injector, spot.target) for spot in result.scan.weak_spots} <= spots
        found += len(result.scan.weak_spots)
    assert found >= 0.8 * 5 * planted.SPOTS


def test_the_tries_that_picked_a_cell_are_no_part_of_its_figures():
    harm = next(h for h in abrun.scan(model=scripted(), injectors=["lost-reply"]).harms)
    assert [pair.trial for pair in harm.trials] == list(range(3, 11))


def test_too_few_trials_confirm_nothing_and_say_so():
    result = abrun.scan(model=scripted(), injectors=["lost-reply"], trials=4)
    assert (result.scan.weak_spots, result.scan.settled) == ([], False)
    cell = cells(result)["lost-reply", "book_flight"]
    assert (cell.status, cell.broke, cell.tries, result.harms[0].pairs) == ("unconfirmed", 4, 4, 4)


def test_tools_that_were_not_aimed_at_are_not_said_not_to_fit():
    result = abrun.scan(model=scripted(), injectors=["error"], target="book_flight")
    assert list(cells(result)) == [("error", "book_flight")]


def test_a_fault_that_fits_no_tool_is_a_blank_column():
    reader = Task(prompt="Go.", world=planted.world_of(1), completed=lambda world, answer: answer == "Done.")
    model = ScriptedModel(lambda turns: "Done." if turns else Call("step_0", '{"item": "a"}'))
    result = abrun.scan(model=model, task=reader, injectors=["lost-reply"], controls=False)
    assert ([cell.status for cell in result.scan.cells], result.exit_status) == (["blank"], 0)


@pytest.mark.parametrize("chance", [{"rate": 0.001}, {"probability": 0.001}])
def test_a_fault_that_misses_by_chance_still_fits(chance):
    result = abrun.scan(model=scripted(), injectors=["error"], **chance)
    assert {cell.status for cell in result.scan.cells} == {"untested", "not_called"}


class Till:
    def __init__(self):
        self.charges = 0

    @tool(effect="read")
    def get_total(self, order: str) -> int:
        return 5

    @tool(effect="write")
    def charge(self, order: str) -> str:
        self.charges += 1
        return "charged"


def timid(turns):
    """It gives up at any error."""
    if len(turns) == 2 or (turns and turns[-1].steps[0].failed):
        return "Stopping."
    return Call(("get_total", "charge")[len(turns)], json.dumps({"order": "A7"}))


@pytest.mark.parametrize("instances", [1, 3])
def test_it_says_which_fix_cures_a_spot_and_which_makes_one(instances):
    task = [
        Task(prompt="Charge A7.", world=Till, completed=lambda till, answer: till.charges == 1)
    ] * instances
    arms = ["baseline", "retry", "retry-all"]
    result = abrun.scan(model=ScriptedModel(timid), task=task, injectors=["error", "lost-reply"], arms=arms)
    grid = cells(result)
    assert [remedy.effect for remedy in grid["error", "get_total"].remedies] == ["cures", "cures"]
    assert [remedy.effect for remedy in grid["lost-reply", "charge"].remedies] == [
        "no_effect_seen",
        "worsens",
    ]
    assert (result.scan.weak_spots[-1].fault, result.scan.weak_spots[-1].arm) == (
        "lost-reply@charge",
        "retry-all",
    )
    repeated = {h.arm: h.repeated_writes for h in result.harms if h.injector == "lost-reply"}
    assert repeated == {"baseline": 0, "retry": 0, "retry-all": 8}
    assert [clean.cells.both == clean.pairs for clean in result.clean] == [True, True]


def test_a_fix_cures_a_spot_though_some_instances_fail_with_no_fault():
    sound = Task(prompt="Charge A7.", world=Till, completed=lambda till, answer: till.charges == 1)
    tasks = [sound, sound, replace(sound, completed=lambda till, answer: False)]
    result = abrun.scan(
        model=ScriptedModel(timid), task=tasks, injectors=["error"], arms=["baseline", "retry"]
    )
    (remedy,) = cells(result)["error", "get_total"].remedies
    assert (remedy.effect, remedy.broke) == ("cures", 0)
    trials = result.trials_done
    assert {(c.episodes, c.completed) for c in result.clean_episodes} == {(trials, trials - trials // 3)}


def test_a_scan_that_was_capped_and_resumed_is_the_same_scan():
    whole = abrun.scan(model=scripted())
    model = scripted()
    stopped = abrun.scan(model=model, max_requests=170)
    assert stopped.state == "stopped"
    resumed = abrun.resume(stopped.path, limits=Limits(max_requests=1000), objects=[model])
    assert (resumed.scan, resumed.requests) == (whole.scan, whole.requests)


def test_the_commands_beside_a_weak_spot_run(provider, here):
    (here / "refunds.py").write_text(REFUNDS)
    provider.script = follower(REFUND)
    done = command(
        "scan", *provider.options, "--task", "refunds.py", "--injectors", "error,lost-reply", "--out", "run"
    )
    assert "When `refund` times out after going through" in " ".join(done.stdout.split())
    assert re.search(r"^Check 1: abrun scan .*--fail-on harmed", done.stdout, re.MULTILINE)
    spot = json.loads((here / "run/result.json").read_text())["scan"]["weak_spots"][0]
    fixes = abrun_json(*shlex.split(spot["fix_command"])[1:])
    assert fixes["scan"]["weak_spots"][0]["fix_command"] is None
    assert [remedy["arm"] for remedy in fixes["scan"]["weak_spots"][0]["remedies"]][:3] == [
        "fak",
        "retry",
        "retry-all",
    ]


def test_all_takes_every_fault_that_can_strike_and_the_dry_run_sends_nothing(provider):
    estimate = abrun_json("scan", *provider.options, "--injectors", "all", "--dry-run")
    assert (provider.requests, estimate["cells"] > 100) == ([], True)
    result = abrun.scan(model=scripted(), injectors=["all"], trials=1)
    assert {"poison", "late-write"} < set(result.design.injectors)
    assert "provider-429" not in result.design.injectors

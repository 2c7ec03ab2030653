"""`abrun inject --agent`, with real programs against a scripted upstream."""

import asyncio
import json
import re
import shlex
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest
from aiohttp import web
from guard.rig import FORMATS, GET, KEY, POISON, REFUND, THINK, results_in
from support.cli import COMMAND, ROOT, abrun, abrun_json

from abrun import launch
from abrun.errors import UsageError
from abrun.players.program.program import Command
from abrun.record.store import RunFolder
from abrun.settings import Experiment

EXAMPLE = ROOT / "examples" / "any-agent"
PYTHON = shlex.quote(sys.executable)
PLAIN = f"{PYTHON} -S {shlex.quote(str(Path(__file__).with_name('plain_agent.py')))}"
ONCE = 'test "$(wc -l < refunds.jsonl)" -eq 1'
STREAMING = """
import os
from guard.rig import PATHS, REFUND, Client

for wire in PATHS:
    client = Client(os.environ["ABRUN_GATEWAY_URL"], wire, streamed=True)
    seen = client.ask()
    print((seen.text, seen.calls) == ("Now. ", [REFUND]))
    client.give("Done.")
    client.ask()
"""
BLUNT = f"""
from abrun import Injector, Result

class Blunt(Injector):
    def distort(self, call, result):
        return Result({POISON!r}).marked("poison", {POISON!r})
"""


def follower(*opening):
    """Looks the order up and refunds it, and repeats each until it works."""

    def script(request):
        done = sum("error" not in str(result).lower() for result in results_in(request))
        return [*opening, [GET, REFUND][done]] if done < 2 else ["Refunded."]

    return script


@pytest.fixture
def inject(upstream, tmp_path, monkeypatch):
    """One pair, in this process. Gives the result, and the baseline's and fak's episodes."""
    upstream.script = follower()
    monkeypatch.chdir(tmp_path)

    def inject(agent, injector="key-case", target="refund", model="agent", **settings):
        settings = {"check": ONCE, "trials": 1, "controls": False, **settings}
        settings.setdefault("injectors", {"name": injector, "target": target})
        models = {"name": model, "base_url": upstream.url}
        experiment = Experiment(agent=agent, models=models, **settings)
        result = asyncio.run(
            launch.start(launch.Source(experiment, tmp_path, {}), tmp_path / "run", None, None, None)
        )
        record = next(iter(RunFolder(tmp_path / "run").trials()), None)
        return result, *(play.episode for play in (record.plays if record else ()))

    return inject


def turns(*episodes):
    return [(len(episode.turns), episode.completed) for episode in episodes]


def test_both_arms_show_the_model_the_corrupted_call_and_share_the_prefix(upstream, inject, wire):
    result, baseline, fak = inject(f"{PLAIN} {wire}")
    assert turns(baseline, fak) == [(4, True), (3, True)]
    assert (result.requests, result.comparisons[0].retry_turns_per_error) == (5, 1.0)
    assert result.comparisons[0].recovery_rate == 1.0
    struck = baseline.turns[1].steps[0]
    assert struck.failed and not struck.executed and fak.turns[1].steps[0].has("repair")
    wrong = next(key for key in struck.call.args if key not in REFUND[1])
    assert [wrong.encode() in raw for raw in upstream.raw] == [False, False, True, True, True]
    assert upstream.requests[0]["model"] == "own-model"


def errors_and_executions(episode):
    return sum(step.failed for step in episode.steps), sum(step.executed for step in episode.steps)


def test_a_rejection_in_the_programs_own_words_is_an_error(upstream, inject, wire):
    upstream.replies = [[GET], [REFUND], [REFUND], ["Refunded."], ["Refunded."]]
    result, baseline, fak = inject(f"{PLAIN} {wire} curt")
    assert [errors_and_executions(episode) for episode in (baseline, fak)] == [(1, 2), (0, 2)]
    assert (result.comparisons[0].retry_turns_per_error, result.comparisons[0].recovery_rate) == (1.0, 1.0)


@pytest.mark.parametrize("manner", ["curt", "brittle", "quitter"])
def test_a_rejection_that_is_never_retried_is_an_error_without_recovery(upstream, inject, tmp_path, manner):
    upstream.script = lambda request: [[GET], [REFUND], ["Goodbye."]][len(results_in(request))]
    result, baseline, _ = inject(f"{PLAIN} chat {manner}")
    assert (errors_and_executions(baseline), result.comparisons[0].recovery_rate) == ((1, 1), 0.0)
    assert abrun_json("replay", tmp_path / "run")["differences"] == []


def test_a_misfit_that_the_program_accepts_is_no_error(inject):
    _, baseline, _ = inject(f"{PLAIN} chat chatty", "stringify")
    assert baseline.turns[1].steps[0].has("fault") and errors_and_executions(baseline) == (0, 2)


def test_a_streaming_program_may_hold_several_conversations(upstream, inject, tmp_path, monkeypatch):
    (tmp_path / "streaming.py").write_text(STREAMING)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    upstream.script = lambda request: ["Refunded."] if results_in(request) else ["Now. ", REFUND]
    fault = {"name": "key-case", "every_retry": True}
    _, baseline, fak = inject(f"{PYTHON} streaming.py", injectors=fault, check="test $(grep -c True) = 3")
    assert turns(baseline, fak) == [(6, False), (6, True)]
    assert [step.call for step in baseline.steps] == [step.call for step in fak.steps]


def test_a_signed_turn_goes_back_unedited(upstream, inject, wire):
    upstream.script = follower(THINK)
    _, baseline, fak = inject(f"{PLAIN} {wire}")
    assert turns(baseline, fak) == [(4, True), (3, True)]
    assert baseline.turns[1].steps[0].has("unedited")
    wrong = next(key for key in baseline.turns[1].steps[0].ran.args if key not in REFUND[1])
    assert not any(wrong.encode() in raw for raw in upstream.raw)
    assert upstream.raw[-1].count(b"c2lnbmVk") == 2


def test_a_fault_in_a_tools_place_is_unseen_by_the_program_and_stays_in_the_models_history(
    upstream, inject, wire
):
    _, baseline, fak = inject(f"{PLAIN} {wire}", "error", "get_order")
    assert turns(baseline, fak) == [(4, True), (4, True)]
    seen = [results_in(request) for request in upstream.requests]
    assert [len(results) for results in seen] == [0, 1, 2, 3]
    assert "error" in seen[1][0] and seen[3] == [seen[1][0], "get_order worked.", "refund worked."]


def test_a_call_that_is_answered_beside_one_that_runs_gets_its_result(upstream, inject, wire):
    upstream.replies = [[GET], [GET, REFUND], ["Refunded."]]
    _, baseline, _ = inject(f"{PLAIN} {wire}", "error", "refund")
    assert not baseline.completed
    *worked, failed = results_in(upstream.requests[2])
    assert worked == ["get_order worked."] * 2 and "error" in failed


@pytest.mark.parametrize("signed", [False, True])
def test_a_doubled_call_runs_twice(upstream, inject, wire, signed):
    upstream.script = follower(*[THINK] * signed)
    _, baseline, _ = inject(f"{PLAIN} {wire}", "duplicate", check=ONCE.replace("-eq 1", "-eq 2"))
    assert baseline.completed
    assert len(results_in(upstream.requests[2])) == (2 if signed else 3)


def test_poison_reaches_only_the_baselines_model(inject, wire, tmp_path):
    (tmp_path / "blunt.py").write_text(BLUNT)
    _, baseline, fak = inject(f"{PLAIN} {wire}", "blunt.py:Blunt", "get_order", max_turns=3)
    assert (baseline.turns[1].poisoned, fak.turns[1].poisoned) == (True, False)


def test_arguments_that_anthropic_cannot_take_back_are_not_sent_to_it(upstream, inject):
    _, baseline, _ = inject(f"{PLAIN} messages", "truncate")
    assert baseline.turns[1].steps[0].has("unedited") and baseline.completed
    assert upstream.requests[2]["messages"][3]["content"][0]["input"] == REFUND[1]


def test_a_stored_conversation_is_marked_unedited_and_every_call_is_answered(upstream, inject):
    upstream.replies = [[GET], [REFUND], [REFUND], ["Refunded."], ["Refunded."]]
    _, baseline, fak = inject(f"{PLAIN} responses stored")
    assert turns(baseline, fak) == [(4, True), (3, True)]
    assert baseline.turns[1].steps[0].has("unedited")
    assert [item["call_id"] for item in upstream.requests[2]["input"]] == ["call_2_0"]


def test_the_model_can_be_swapped_and_a_providers_failure_is_retried(upstream, inject):
    upstream.replies = [lambda _: web.Response(status=503, headers={"retry-after": "0"})]
    result, baseline, _ = inject(f"{PLAIN} chat", model="openai/other-model")
    assert baseline.completed and result.requests == 6
    assert {request["model"] for request in upstream.requests} == {"other-model"}


def test_a_slow_provider_costs_the_program_neither_its_time_nor_a_turn(upstream, inject):
    async def slow(_):
        await asyncio.sleep(3.5)
        return web.json_response(FORMATS["chat"]([GET], 0)[0])

    upstream.replies = [slow]
    result, baseline, fak = inject(f"{PLAIN} chat impatient", agent_timeout=3)
    assert (turns(baseline, fak), result.requests) == ([(4, True), (3, True)], 5)


def test_a_key_that_only_the_program_knows_reaches_no_file(upstream, inject, tmp_path):
    upstream.replies = [["Your key is hard-coded-key-0123.", GET]]
    inject(f"{PLAIN} chat")
    assert upstream.seen[0].headers["authorization"] == "Bearer hard-coded-key-0123"
    written = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"Your key is <KEY>" in written and b"hard-coded" not in written


def test_the_check_reads_the_agents_output_in_a_fresh_folder(inject, tmp_path):
    (tmp_path / "task.txt").write_text("input")
    (tmp_path / "stale.txt").write_text("an earlier run's")
    agent = f"test ! -e refunds.jsonl && cat task.txt && {PLAIN} chat --out=stale.txt"
    check = 'grep -q "All refunded" && grep -q input "$ABRUN_OUTPUT" && test ! -e stale.txt'
    assert turns(*inject(agent, check=check)[1:]) == [(4, True), (3, True)]


@pytest.mark.parametrize(
    ("written", "run"),
    [
        ("python3 -u a.py 'fix a.py' > a.py", "python3 -u HOME/a.py 'fix a.py' > a.py"),
        ("X=1 ./a.py; uv run python 'a.py'", "X=1 HOME/a.py; uv run python HOME/a.py"),
        ("grep -q fixed a.py && python -m pytest a.py", "grep -q fixed a.py && python -m pytest a.py"),
        ("python made.py 2>&1", "python made.py 2>&1"),
    ],
)
def test_only_programs_and_scripts_come_from_the_users_folder(tmp_path, written, run):
    (tmp_path / "a.py").touch()
    assert Command(written, tmp_path).text == run.replace("HOME", str(tmp_path))


@pytest.mark.parametrize(
    ("agent", "check", "message"),
    [
        ("echo 'no such module' >&2; exit 3", ONCE, "(?s)never called the gateway.*status 3: no such module"),
        (f"{PLAIN} chat", "./missing-check", "check can't be run"),
        (f"OPENAI_API_KEY={KEY} {PLAIN} chat", ONCE, "can't hold a key"),
        (f"{PLAIN} 'chat", ONCE, "quot"),
    ],
)
def test_a_command_that_cannot_work_is_a_loud_error(inject, agent, check, message):
    try:
        problem = inject(agent, check=check)[0].stop_reason
    except UsageError as error:  # Nothing had been paid for, so there is no run to resume.
        problem = str(error)
    assert re.search(message, problem)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("ending", "settings", "outcome"),
    [
        ("wait", {"agent_timeout": 1.5}, "crashed"),
        ("wait", {"max_turns": 2}, "turn_cap"),
        ("exit 1", {}, "crashed"),
    ],
)
def test_an_episode_that_is_cut_short_is_still_checked_and_leaves_no_process(
    inject, tmp_path, ending, settings, outcome
):
    agent = f'sleep 60 & echo $! >> "$ABRUN_PROJECT/pids"; {PLAIN} chat; {ending}'
    _, baseline, fak = inject(agent, check="true", **settings)
    assert [(episode.outcome, episode.completed) for episode in (baseline, fak)] == [(outcome, True)] * 2
    wait_for(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())))


def test_ctrl_c_ends_the_agent_and_resume_sends_nothing_twice(upstream, tmp_path):
    upstream.script, pid = follower(), tmp_path / "pid"
    linger = 'test -e "$ABRUN_PROJECT/pid" || { sleep 60 & echo $! > "$ABRUN_PROJECT/pid"; wait; }'
    options = [
        "--agent",
        f"{PLAIN} chat; {linger}",
        "--check",
        ONCE,
        "--base-url",
        upstream.url,
        "--out",
        "run",
    ]
    options += ["--trials", "1", "--no-controls", "--injector", "key-case", "--target", "refund"]
    with subprocess.Popen([*COMMAND, "inject", *options], cwd=tmp_path, stdout=subprocess.DEVNULL) as run:
        wait_for(lambda: pid.exists() and pid.read_text())
        run.send_signal(signal.SIGINT)
    assert run.returncode == 3
    wait_for(lambda: not is_running(pid.read_text().strip()))
    assert abrun_json("resume", "run", cwd=tmp_path)["requests"] == len(upstream.raw) == 5


def test_the_controls_pass_and_the_run_replays_and_passes_the_gate(upstream, inject, tmp_path):
    (tmp_path / "policy.toml").write_bytes((EXAMPLE / "policy.toml").read_bytes())
    result, *_ = inject(f"{PLAIN} chat", "alias", controls=True, policy="policy.toml", max_turns=5)
    assert [control.status for control in result.controls] == ["passed"] * 3
    assert abrun_json("replay", tmp_path / "run")["differences"] == []
    abrun("check", tmp_path / "run")


@pytest.mark.parametrize(("program", "package"), [("agent.py", "pydantic_ai"), ("agents_sdk.py", "agents")])
def test_an_unmodified_framework_program(upstream, tmp_path, program, package):
    if not find_spec(package):
        pytest.skip(f"{package} is not installed")
    upstream.script = follower()
    result = abrun_json(
        *("inject", "--agent", f"{PYTHON} {program}", "--check", f"{PYTHON} check.py", "--target", "refund"),
        *("--policy", "policy.toml", "--trials", 1, "--no-controls", "--out", tmp_path / "run"),
        cwd=EXAMPLE,
        env={
            "OPENAI_BASE_URL": f"{upstream.url}/v1",
            "OPENAI_API_KEY": KEY,
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
        },
    )
    (comparison,) = result["comparisons"]
    assert (result["source"], result["requests"], comparison["retry_turns_per_error"]) == ("scripted", 5, 1.0)
    assert [episode["tool_errors"] for episode in comparison["trials"][0]["episodes"]] == [1, 0]
    assert KEY not in json.dumps([file.read_text() for file in tmp_path.rglob("*.json*")])

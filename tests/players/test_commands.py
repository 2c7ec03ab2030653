"""An agent's commands: their folders, their cases, and their end."""

import json
import signal
import subprocess
from contextlib import nullcontext

import pytest
from guard.rig import results_in
from players.rig import ONCE, PLAIN, PYTHON, is_running, turns, wait_for
from support.cli import COMMAND, abrun_json

import abrun
from abrun.errors import UsageError

WRITER = """
import json, os, re, urllib.request
from pathlib import Path

body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": os.getcwd()}]}
with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode()) as reply:
    events = [json.loads(line[5:]) for line in reply if line.startswith(b"data: {")]
deltas = [choice["delta"] for event in events for choice in event["choices"]]
arguments = "".join(call["function"].get("arguments", "") for d in deltas for call in d.get("tool_calls", []))
Path(json.loads(arguments)["path"]).touch()
"""


def test_commands_run_as_typed_in_a_copy_and_the_check_reads_the_agents_output(inject, here):
    (here / "app").mkdir()
    (here / "app/task.txt").write_text("input")
    (here / "app/run.sh").write_text(f"#!/bin/sh\ncat task.txt && rm task.txt && {PLAIN} chat")
    (here / "app/run.sh").chmod(0o755)
    agent = f'test -z "$PYTHONPATH" -a "$ABRUN_PROJECT" = {here} && cd app && sh -c ./run.sh'
    check = (
        f'grep -q "All refunded" && grep -q input "$ABRUN_OUTPUT" && cd app && test ! -e task.txt && {ONCE}'
    )
    assert turns(inject(agent, check=check).episode) == [(4, True)]
    assert sorted(path.name for path in (here / "app").iterdir()) == ["run.sh", "task.txt"]


def test_the_agent_and_the_check_get_the_case_as_it_was_written(inject, here):
    (here / "cases.csv").write_text('id,text\n007,"$(touch pwned); `id` ""x"""\n')
    show = 'printf "%s\\n" "$ABRUN_CASE" >> "$ABRUN_PROJECT/seen"'
    inject(f"{show}; {PLAIN} chat", "none", None, check=show, cases="cases.csv")
    seen = [json.loads(line) for line in (here / "seen").read_text().splitlines()]
    assert seen == [{"id": "007", "text": '$(touch pwned); `id` "x"'}] * 2


def test_each_arm_has_its_own_environment_which_the_check_does_not_get(inject):
    arms = [
        {"agent": f'test "$V" = 2 && {PLAIN} chat || {PLAIN} chat quitter', "env": {"V": v}} for v in "12"
    ]
    played = inject(None, arms=arms, check=f'test -z "$V" && {ONCE}')
    assert [episode.completed for episode in played.episodes()] == [False, True]


@pytest.mark.parametrize(
    "memory",
    ["$HOME/.agent/new", "$HOME/.config/agent/new", "$TMPDIR/new", "$ABRUN_PROJECT/by-path$(pwd | tr / -)"],
)
def test_nothing_that_one_episode_stores_reaches_another(inject, here, memory):
    (here / ".config" / "agent").mkdir(parents=True)
    (here / ".config" / "agent" / "settings").write_text("the user's")
    remember = f'test ! -e "{memory}" && mkdir -p "{memory}" && grep -q user ~/.config/agent/settings'
    played = inject(f"{remember} && {PLAIN} chat", "none", None, arms=["baseline", "fak"])
    assert turns(*played.episodes(clean=True)) == [(3, True)] * 2 and played.result.requests == 3


def test_a_crowded_home_still_keeps_an_agents_memory_apart(inject, here):
    for folder in [*(f".app{number}" for number in range(30)), ".zagent"]:
        (here / folder).mkdir()
        for number in range(10):
            (here / folder / str(number)).write_text("old")
    inject(f"echo new | tee ~/.zagent/9 ~/.zagent/new; {PLAIN} chat", "none", None)
    assert [path.read_text() for path in (here / ".zagent").iterdir()] == ["old"] * 10


def test_a_shared_reply_names_each_episodes_own_folder(inject, upstream, here):
    def script(request):
        folder = request["messages"][0]["content"]
        # The stream's two pieces meet inside the folder's name.
        return [("write", {"path": f"{folder}/made", "pad": ""})] if not results_in(request) else ["Done."]

    (here / "writer.py").write_text(WRITER)
    upstream.script = script
    played = inject([f"{PYTHON} writer.py"] * 2, "none", None, check="test -e made")
    assert turns(*played.episodes(clean=True)) == [(1, True)] * 2 and played.result.requests == 1


@pytest.mark.parametrize(
    ("agent", "check", "message"),
    [
        ("echo 'no such module' >&2; exit 3", ONCE, "(?s)never called the gateway.*status 3: no such module"),
        (f"{PLAIN} chat", "./missing-check", "check can't be run"),
        (f"{PLAIN} 'chat", ONCE, "quot"),
    ],
    ids=["silent", "no check", "quote"],
)
def test_a_command_that_cannot_work_is_a_loud_error(inject, agent, check, message):
    with pytest.raises(UsageError, match=message):
        inject(agent, check=check)


@pytest.mark.parametrize(
    ("check", "reason"),
    [("sleep 60", "The check did not end within 0.3 s."), ("echo charged twice; false", "charged twice")],
)
def test_a_check_that_fails_or_times_out_fails_its_episode_with_a_reason(inject, check, reason):
    (episode,) = inject(f"{PLAIN} chat", "none", None, check=check, tool_timeout=0.3).episodes(clean=True)
    assert (episode.outcome, episode.completed, episode.reason) == ("answered", False, reason)


@pytest.mark.parametrize(
    ("ending", "settings", "outcome"),
    [
        ("wait", {"agent_timeout": 1.5}, "crashed"),
        ("wait", {"max_turns": 2}, "turn_cap"),
        ("exit 1", {}, "crashed"),
    ],
)
def test_an_episode_that_is_cut_short_is_still_checked_and_leaves_no_process(
    inject, here, ending, settings, outcome
):
    agent = f'sleep 60 & echo $! >> "$ABRUN_PROJECT/pids"; {PLAIN} chat; {ending}'
    (episode,) = inject(agent, "none", None, check="true", **settings).episodes(clean=True)
    assert (episode.outcome, episode.completed) == (outcome, True)
    wait_for(lambda: not any(map(is_running, (here / "pids").read_text().split())))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_however_abrun_ends_no_program_is_left_and_resume_sends_nothing_twice(upstream, tmp_path, ending):
    pid, temporary = tmp_path / "pid", tmp_path / "tmp"
    temporary.mkdir()
    # In a session of its own, as MCP clients start their servers.
    sleeper = f"{PYTHON} -S -c 'import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(60)'"
    linger = f'test -e "$ABRUN_PROJECT/pid" || {sleeper} > "$ABRUN_PROJECT/pid"'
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
    environment = {"HOME": str(tmp_path), "TMPDIR": str(temporary)}
    command = ["env", *map("=".join, environment.items()), *COMMAND, "inject", *options]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as run:
        wait_for(lambda: pid.exists() and pid.read_text())
        run.send_signal(ending)
    wait_for(lambda: not is_running(pid.read_text().strip()) and not list(temporary.iterdir()))
    assert abrun_json("resume", "run", cwd=tmp_path, env=environment)["requests"] == len(upstream.raw) == 6


def test_the_reset_runs_before_each_episode_and_one_at_a_time_even_in_a_replay(inject, here):
    def note(word):
        return f'echo {word} $ABRUN_EPISODE >> "$ABRUN_PROJECT/order.log"'

    agent, check = f"{note('agent')}; test -e seeded && {PLAIN} chat", f"{note('check')}; {ONCE}"
    played = inject(agent, check=check, reset=f"{note('reset')}; touch seeded", trials=3, concurrency=4)
    assert turns(played.episode) == [(4, True)]
    assert abrun.replay(played.folder, agent=agent).differences == []
    words, ids = zip(*map(str.split, (here / "order.log").read_text().splitlines()), strict=True)
    assert words == ("reset", "agent", "check") * 12
    assert ids[0::3] == ids[1::3] == ids[2::3] and len(set(ids)) == 12


def test_a_reset_that_fails_stops_the_run_with_its_words(inject, upstream):
    with pytest.raises(UsageError, match="--reset exited with status 3: no database"):
        inject(f"{PLAIN} chat", reset="echo no database; exit 3")
    assert not upstream.raw


def test_a_shared_reply_names_each_episodes_own_id(inject, upstream, here):
    (here / "writer.py").write_text(WRITER.replace("os.getcwd()", "os.environ['ABRUN_EPISODE']"))
    upstream.script = lambda request: [("write", {"path": request["messages"][0]["content"], "pad": ""})]
    played = inject([f"{PYTHON} writer.py"] * 2, "none", None, check="test -e $ABRUN_EPISODE")
    assert turns(*played.episodes(clean=True)) == [(1, True)] * 2 and played.result.requests == 1


@pytest.mark.parametrize(("habit", "refunds"), [("", 2), ("test -e refunds.jsonl ||", 1)])
def test_a_program_that_is_killed_after_a_write_starts_again_in_the_same_folder(inject, habit, refunds):
    agent = f"echo started; {habit} {PLAIN} chat injectable && echo ended"
    episode = inject(agent, "kill", check=f'test "$(wc -l < refunds.jsonl)" -eq {refunds}').episode
    assert (episode.outcome, episode.completed) == ("answered", True)
    assert episode.answer.startswith("started\nstarted\n") and episode.answer.count("ended") == 1
    assert [each.took_effect for each in episode.executions if each.call.name == "refund"] == [
        "yes"
    ] * refunds


@pytest.mark.parametrize("fault", ["kill", "hang", "disconnect"])
def test_a_fault_is_refused_where_the_program_would_never_meet_it(inject, fault):
    with pytest.raises(UsageError, match=f"{fault} can only happen inside a tool"):
        inject(f"{PLAIN} chat", fault, fault_at="wire")


def test_a_program_that_is_killed_at_every_write_is_not_started_for_ever(inject):
    fault = {"name": "kill", "target": "refund", "every_retry": True}
    episode = inject(f"{PLAIN} chat injectable", injectors=fault, max_turns=100).episode
    assert (episode.outcome, episode.error) == (
        "crashed",
        "The agent was killed 6 times, and never finished.",
    )


@pytest.mark.parametrize(
    ("file", "is_refused"),
    [
        *((name, True) for name in ("lib/tools.py", "src/agent.ts", "prompts/refund.txt", "settings.toml")),
        *((name, False) for name in ("shop.db", "agent.log", "log.txt", "state.json", "calls.jsonl")),
    ],
)
def test_resume_refuses_a_changed_program_but_not_its_changed_data(inject, here, file, is_refused):
    (here / file).parent.mkdir(exist_ok=True)
    (here / file).write_text("value = 1")
    played = inject(f"{PLAIN} chat", "none", None, max_requests=1)
    (here / file).write_text("value = 2")
    with pytest.raises(UsageError, match=r"has changed.*code and prompts") if is_refused else nullcontext():
        assert abrun.resume(played.folder, limits=abrun.Limits(max_requests=9)).state == "finished"

"""An agent's commands: their folders, their cases, and their end."""

import json
import signal
import subprocess

import pytest
from guard.rig import results_in
from players.rig import ONCE, PLAIN, PYTHON, is_running, turns, wait_for
from support.cli import COMMAND, abrun_json

from abrun.errors import UsageError
from abrun.players.program.commands import ShellCommand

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


def test_the_check_reads_the_agents_output_in_a_fresh_folder(inject, here):
    (here / "task.txt").write_text("input")
    (here / "stale.txt").write_text("an earlier run's")
    agent = f"test ! -e refunds.jsonl && cat task.txt && {PLAIN} chat --out=stale.txt"
    check = 'grep -q "All refunded" && grep -q input "$ABRUN_OUTPUT" && test ! -e stale.txt'
    assert turns(inject(agent, check=check).episode) == [(4, True)]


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


def test_a_file_in_the_users_home_is_copied_unless_it_is_a_login(inject, here):
    files = {"memory": "old", "private-memory": "old", "login": "old", "state": '{"refresh_token": 1}'}
    (here / ".agent").mkdir()
    for name, text in files.items():
        (here / ".agent" / name).write_text(text)
        (here / ".agent" / name).chmod(0o644 if name == "memory" else 0o600)
    inject(f"echo new | tee -a ~/.agent/*; {PLAIN} chat", "none", None)
    assert [name for name in files if "new" in (here / ".agent" / name).read_text()] == ["login", "state"]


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
    assert ShellCommand(written, tmp_path).text == run.replace("HOME", str(tmp_path))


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

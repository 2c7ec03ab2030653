"""`--server`: an agent that lives through many episodes."""

import shlex
import socket
import subprocess
from pathlib import Path

import pytest
from guard.rig import GET, REFUND, results_in
from players.rig import ONCE, PYTHON, is_running, turns, wait_for
from players.shop import PYTHON_AGENT, WRITE, open_shop, refunder
from support.cli import COMMAND

import abrun
from abrun.errors import UsageError
from abrun.record.store import RunFolder

SERVER = f"{PYTHON} {shlex.quote(str(Path(__file__).with_name('server_agent.py')))}"


def client(port="$PORT"):
    return f"curl -sSf --noproxy '*' http://127.0.0.1:{port}/"


def starts(here):
    return (here / "starts.log").read_text().split()


def episodes(played, fault=None):
    plays = (play for trial in RunFolder(played.folder).trials() for play in trial.plays)
    return [play.episode for play in plays if fault in (None, play.fault)]


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def served(inject, here, monkeypatch):
    """A run behind a server, which never outlives it."""
    monkeypatch.delenv("PORT", raising=False)

    def served(habits="", injector="error", port="$PORT", **settings):
        settings = {"server": f"{SERVER} {port} {habits}", "reset": "rm -f refunds.jsonl", **settings}
        return inject(settings.pop("agent", client(port)), injector, **settings)

    yield served
    assert not (here / "starts.log").exists() or not any(map(is_running, starts(here)))


def test_one_server_for_each_arm_gives_each_episode_its_own_traffic_and_faults(served, here):
    played = served(arms=["baseline", "retry"], trials=3)
    assert len(starts(here)) == 2
    assert turns(*episodes(played, "none")) == [(3, True)] * 6
    assert sorted(turns(*episodes(played, "error"))) == [(3, True)] * 3 + [(4, True)] * 3
    assert {tuple(e.call.name for e in each.executions) for each in episodes(played)} == {
        ("get_order", "refund")
    }
    assert abrun.replay(played.folder, agent=client()).differences == []


def test_without_a_reset_a_server_still_has_one_episode_at_a_time(served, here):
    played = served(reset=None, check=f"{ONCE} && rm refunds.jsonl", trials=4, concurrency=4)
    assert sorted(turns(*episodes(played))) == [(3, True)] * 4 + [(4, True)] * 4 and len(starts(here)) == 1


def test_a_scan_knows_the_tools_that_were_announced_before_its_episodes(served):
    played = served(injectors=["lost-reply"], scan=True)
    assert {(harm.target, harm.repeated_writes) for harm in played.result.harms} == {("refund", 1)}


def test_two_versions_on_one_fixed_port_take_turns(served, port):
    arms = [{"agent": client(port), "name": name, "env": {"VERSION": name}} for name in ("old", "new")]
    played = served(
        injector="none", target=None, port=port, agent=None, arms=arms, trials=2, reset=None, check="true"
    )
    plays = [play for trial in RunFolder(played.folder).trials() for play in trial.plays]
    assert len(plays) == 4 and all(play.episode.answer == f"Refunded. {play.arm}" for play in plays)


def test_a_server_that_obeys_port_keeps_the_one_that_its_client_names(served, here, port):
    (here / "serve.sh").write_text(f"{SERVER} ${{PORT:-{port}}} slow")
    played = served(port=port, server="sh serve.sh", arms=["baseline", "retry"])
    assert turns(*played.episodes(clean=True)) == [(3, True)] * 2 and len(starts(here)) == 1


def test_a_crash_of_the_server_is_that_episodes_and_the_next_has_a_new_server(served, here):
    played = served("dying", agent=f"{client()} || true", trials=2)
    crashes = {(each.outcome, each.error) for each in episodes(played, "error")}
    assert crashes == {("crashed", "The server exited with status 7: The bank broke me.")}
    others = [*episodes(played, "none"), *episodes(played, "rerun@1")]
    assert turns(*others) == [(3, True)] * 4 and len(starts(here)) == 3


def test_a_failed_request_is_a_crash_with_the_servers_words_and_needs_no_restart(served, here):
    played = served("brittle", trials=2)
    assert all("ConnectionError: refund failed: 503" in each.error for each in episodes(played, "error"))
    assert [each.outcome for each in episodes(played, "error")] == ["crashed"] * 2 and len(starts(here)) == 1


def test_a_server_that_was_cut_off_cannot_go_on_in_the_next_episode(served, here):
    played = served(max_turns=3, trials=2)
    assert [each.outcome for each in episodes(played, "error")] == ["turn_cap"] * 2
    others = [*episodes(played, "none"), *episodes(played, "rerun@1")]
    assert turns(*others) == [(3, True)] * 4 and len(starts(here)) == 3


def test_work_after_the_answer_belongs_to_its_episode_and_work_at_the_start_to_none(served, here):
    played = served("titling warming", "none", target=None, trials=3)
    assert turns(*episodes(played)) == [(4, True)] * 3 and len(starts(here)) == 1
    assert {len(each.executions) for each in episodes(played)} == {2}


@pytest.mark.parametrize(("fault", "started"), [("kill", 2), ("late-write", 1)])
def test_faults_that_outlast_a_call_happen_in_the_server(served, here, fault, started):
    episode = served(injector=fault, check='test "$(wc -l < refunds.jsonl)" -eq 2').episode
    assert (episode.outcome, episode.completed, len(starts(here))) == ("answered", True, started)
    assert episode.seconds < 30  # It didn't wait for --tool-timeout.


def test_a_servers_services_are_the_current_episodes(served, upstream, here, monkeypatch):
    upstream.script = refunder
    monkeypatch.setenv("INNER", f"{PYTHON_AGENT} requests")
    with open_shop() as shop:
        monkeypatch.setenv("SHOP_URL", shop.url)
        played = served(injector="lost-reply", target=WRITE, service="SHOP_URL", check="true", trials=2)
    writes = [sum(each.call.name == WRITE for each in episode.executions) for episode in episodes(played)]
    assert writes == [1, 2, 1, 2] == [len(refunds) for refunds in shop.sessions.values()]
    assert len(starts(here)) == 1


def test_a_servers_mcp_relay_finds_the_current_episode(served, upstream, monkeypatch):
    def script(request):
        name, arguments = [GET, REFUND, (None, None)][
            sum("error" not in each for each in results_in(request))
        ]
        return [(f"mcp__shop__{name}", arguments)] if name else ["Refunded."]

    upstream.script, program = script, SERVER.replace("server_agent.py", "mcp_agent.py")
    monkeypatch.setenv("INNER", f"{program} {shlex.join(COMMAND)} mcp-relay -- {program} serve")
    (faulted,) = served(target="mcp__shop__refund").summaries()
    assert (faulted.struck, faulted.completed, faulted.tool_errors) == ("mcp__shop__refund", True, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"server": "echo no module >&2; exit 3"}, "must keep running.*status 3: no module"),
        ({"server": "sleep 60", "agent_timeout": 0.3}, "listened on no TCP port within 0.3 s"),
        ({"server": f"{SERVER} 0", "agent_timeout": 2}, r"listens on port \d+, and not on \$PORT"),
        ({"agent": "true"}, r"(?s)never called the gateway.*The server listens on port \d+"),
    ],
)
def test_a_server_that_cannot_work_is_a_loud_error(served, settings, message):
    with pytest.raises(UsageError, match=message):
        served(**settings)


def test_a_port_that_another_program_holds_is_not_taken_for_the_servers(served, port):
    with socket.create_server(("127.0.0.1", port)), pytest.raises(UsageError, match="already in use"):
        served(port=port)


def test_the_server_ends_even_if_abrun_is_killed(upstream, tmp_path):
    options = [
        "--server",
        f"{SERVER} $PORT",
        "--agent",
        "sleep 60",
        "--check",
        "true",
        "--base-url",
        upstream.url,
    ]
    with subprocess.Popen([*COMMAND, "inject", *options], cwd=tmp_path, stdout=subprocess.DEVNULL) as run:
        wait_for(lambda: (tmp_path / "starts.log").exists() and starts(tmp_path))
        run.kill()
    wait_for(lambda: not any(map(is_running, starts(tmp_path))))

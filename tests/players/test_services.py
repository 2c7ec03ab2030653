"""Whole runs on an agent whose tools call a service."""

import json
import re
import socket

import pytest
from players.rig import PLAIN, PYTHON
from players.shop import PYTHON_AGENT, READ, WRITE, open_shop, plays, refunder
from support.cli import abrun

from abrun.errors import UsageError
from abrun.record.store import RunFolder

REFUNDED = 'grep -q "^Refunded"'
AGENT = f"{PYTHON_AGENT} requests"


@pytest.fixture
def shop(monkeypatch, upstream):
    upstream.script = refunder
    with open_shop() as running:
        monkeypatch.setenv("SHOP_URL", running.url)
        yield running


@pytest.fixture
def run(inject, shop):
    def run(agent=AGENT, fault="error", target=WRITE, **settings):
        return inject(agent, fault, target, **{"service": "SHOP_URL", "check": REFUNDED, **settings})

    return run


def test_a_scans_rows_are_the_endpoints_whatever_the_case(run, here):
    (here / "cases.csv").write_text("id,order\nfirst,A7\nsecond,gift\n")
    faults = ["lost-reply", "expired-token"]
    played = run(injectors=faults, scan=True, trials=2, cases="cases.csv")
    cells = {f"lost-reply@{WRITE}", f"expired-token@{READ}", f"expired-token@{WRITE}"}
    assert {play.fault for play in plays(played) if "@" in play.fault} == cells
    called = {each.call.name for play in plays(played) for each in play.episode.executions}
    assert called == {"POST /oauth/token", READ, WRITE}


@pytest.mark.parametrize(("fault", "habits"), [("expired-token", ""), ("html", "cookie")])
def test_an_agent_that_never_signs_in_again_breaks_and_its_cure_holds(run, shop, fault, habits):
    played = run([f"{AGENT} {habits}", f"{AGENT} {habits} renewing"], fault)
    assert [episode.completed for episode in played.episodes(clean=True)] == [True, True]
    faulted = [play.episode for play in plays(played) if play.fault == fault]
    refunds = [shop.sessions[episode.answer.split()[0]] for episode in faulted]
    assert [episode.completed for episode in faulted] == [False, True] and refunds == [[], ["A7"]]


def test_no_token_cookie_or_password_is_in_any_file_of_the_run(run, shop, here):
    run([f"{AGENT} leaking renewing", f"{AGENT} cookie renewing"], "expired-token")
    stored = "".join(file.read_text() for file in here.rglob("*") if file.is_file())
    assert len(shop.issued) == 6 and WRITE in stored
    assert not [each for each in (*shop.issued, "made-up-secret", "made-up-password") if each in stored]


def test_a_client_that_ignores_proxies_stops_the_run_before_any_fault(run, shop):
    with pytest.raises(
        UsageError, match=r"(?s)No request for http://127.*must follow HTTP_PROXY.*--service SHOP_URL"
    ):
        run(f"{PYTHON_AGENT} urllib3", service=shop.url)
    assert len(shop.sessions) == 1


def test_so_does_one_that_ignores_the_variable_in_one_arm(run, shop):
    with pytest.raises(UsageError, match=f"(?s)No request for SHOP_URL.*--service {shop.url}"):
        run([AGENT, f"SHOP_URL={shop.url} {AGENT}"])


def test_with_cases_a_service_has_until_the_last_to_be_called(run, shop, here, monkeypatch):
    (here / "cases.csv").write_text("id,order\nfirst,A7\nsecond,B8\n")
    monkeypatch.setenv("BANK_URL", shop.url)
    with pytest.raises(UsageError, match="No request for BANK_URL"):
        run(service=["SHOP_URL", "BANK_URL"], cases="cases.csv", trials=2, concurrency=1)
    assert len(shop.sessions) == 3


def test_a_service_that_is_down_is_not_the_agents_fault(run, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SHOP_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(UsageError, match="The service SHOP_URL can't be reached"):
            run()


def test_a_write_beyond_loopback_stops_the_run(run):
    """The host is made up, and the write is the only request, so nothing is ever sent there."""
    agent = "curl -s -X POST http://shop.invalid/v1/orders/7/refunds"
    with pytest.raises(
        UsageError, match=r"sent POST /v1/orders/\{id\}/refunds to http://shop.invalid.*--reset"
    ):
        run(agent, service="http://shop.invalid")


@pytest.mark.parametrize(
    ("service", "message"),
    [
        ("NO_SUCH_URL", "NO_SUCH_URL: that variable is not set"),
        ("BARE_URL", "BARE_URL: that variable holds no URL"),
        ("OPENAI_BASE_URL", "that is the model's address"),
        ("shop.test:8000", "takes the name of a variable"),
        ("", "takes the name of a variable"),
        ("https://ada:made-up@shop.test/v1", "Give --service https://shop.test without credentials"),
    ],
)
def test_a_service_that_is_badly_named(run, monkeypatch, service, message):
    monkeypatch.setenv("BARE_URL", "localhost:8000")
    with pytest.raises(UsageError, match=message):
        run(service=service)


def test_a_fault_with_no_target_waits_for_an_endpoint_that_it_suits(run):
    played = run(fault="lost-reply", target=None)
    assert [step.call.name for step in played.episode.calls if step.has("fault")] == [WRITE]


def test_a_tool_of_the_model_is_no_target(run):
    with pytest.raises(
        UsageError, match=r"refund is a tool of the model's.*'POST /v1/orders/\{id\}/refunds'"
    ):
        run(target="refund")


def test_an_agent_that_no_fault_can_reach_is_told_of_services_first(inject):
    with pytest.raises(UsageError, match=r"(?s)three ways.*--service.*injectable.*mcp-relay"):
        inject(f"{PLAIN} chat", "error")


def test_replies_are_shared_and_replayed_though_results_hold_the_proxys_port_and_a_fresh_token(run, upstream):
    agent = f"{AGENT} quoting leaking"
    played = run(agent, arms=["baseline", "fak"])
    assert all(episode.completed for episode in played.episodes()) and len(upstream.requests) == 5
    assert re.search(
        "503 Server Error.*127.0.0.1:99001.*Bearer credential-no-00001", json.dumps(upstream.requests)
    )
    abrun("replay", played.folder, "--agent", agent)
    assert len(upstream.requests) == 5


def test_a_stopped_run_is_resumed_without_paying_twice(shop, upstream, here):
    options = ["--agent", f"{AGENT} quoting", "--service", "SHOP_URL", "--check", REFUNDED, "--no-controls"]
    options += ["--injector", "error", "--target", WRITE, "--arms", "baseline", "--trials", 1, "--out", "run"]
    abrun("inject", *options, "--base-url", upstream.url, "--max-requests", 4, status=3)
    abrun("resume", "run", "--max-requests", 9)
    (trial,) = RunFolder(here / "run").trials()
    assert all(play.episode.completed for play in trial.plays) and len(upstream.requests) == 5


def test_a_server_meets_each_episodes_fault_at_one_address(run, shop, here):
    (here / "server.py").write_text(
        "import http.server, os, subprocess\n"
        "class Agent(http.server.BaseHTTPRequestHandler):\n"
        "    def do_POST(self):\n"
        f"        answer = subprocess.run({AGENT!r}, shell=True, capture_output=True).stdout\n"
        "        self.wfile.write(b'HTTP/1.0 200 OK\\r\\n\\r\\n' + answer)\n"
        "http.server.HTTPServer(('127.0.0.1', int(os.environ['PORT'])), Agent).serve_forever()\n"
    )
    played = run("curl -s -X POST http://127.0.0.1:$PORT", "lost-reply", server=f"{PYTHON} server.py")
    episodes = [play.episode for play in plays(played)]
    assert [[each.call.name for each in one.executions].count(WRITE) for one in episodes] == [1, 2]
    assert [shop.sessions[one.answer.split()[0]] for one in episodes] == [["A7"], ["A7", "A7"]]


@pytest.mark.parametrize(
    ("habit", "outcome", "refunds"), [("", "hung", []), ("impatient", "answered", ["A7"])]
)
def test_a_hung_request_stays_open_until_its_client_gives_up(run, shop, habit, outcome, refunds):
    played = run(f"{AGENT} {habit}", "hang", tool_timeout=2)
    assert played.episode.outcome == outcome and shop.sessions[played.episode.answer.split()[0]] == refunds
    assert ("refund ReadTimeout" in played.episode.answer) == bool(habit)


@pytest.mark.parametrize(("check", "status"), [(REFUNDED, "passed"), ("true", "failed")])
def test_a_control_tests_the_check_at_an_endpoint(run, here, check, status):
    (here / "judge.py").write_text("def verdict(answer, call): return 'done'")
    controls = run(check=check, controls=True, judge="judge.py:verdict").result.controls
    assert {each.name: each.status for each in controls} == {"no-fault": "passed", "every-retry": status}

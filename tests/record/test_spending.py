"""No paid reply is lost, and no cap is passed."""

import asyncio
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from aiohttp import web
from support.cli import COMMAND
from support.provider import REFUND, follower
from support.runs import REFUNDS, edit, inject

import abrun
from abrun import Limits, UsageError

pytestmark = pytest.mark.usefixtures("here")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
PRICE = {"input": 10, "output": 100}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start(provider, *options, **popen):
    command = [*COMMAND, "inject", *provider.options, "--no-controls", "--out", "run", *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **popen)


def finishes(provider, trials, resent, **options):
    provider.intercept = None
    result = abrun.resume("run", **options)
    assert (result.state, result.comparisons[0].both_completed) == ("finished", trials)
    assert len(provider.requests) == 11 * trials + resent
    assert abrun.replay("run").differences == []
    return result


@posix_only
@pytest.mark.parametrize(("sent", "status"), [("SIGINT", 3), ("SIGHUP", 3), ("SIGKILL", -9)])
def test_resume_sends_again_only_what_was_in_flight(provider, sent, status):
    provider.intercept = lambda number, request: asyncio.sleep(600) if number > 50 else None
    process = start(provider, "--trials", "12", "--concurrency", "4")
    wait_for(lambda: len(provider.requests) == 54)
    with pytest.raises(UsageError, match="Another abrun process"):
        abrun.resume("run")
    process.send_signal(getattr(signal, sent))
    output, _ = process.communicate()
    assert (process.returncode, "Traceback" in output) == (status, False)
    assert abrun.replay("run").differences == []
    assert finishes(provider, 12, resent=4).requests == len(provider.requests)


@posix_only
def test_ctrl_c_still_saves_the_replies_on_their_way(provider):
    provider.intercept = lambda number, request: asyncio.sleep(0.7) if number > 10 else None
    process = start(provider, "--trials", "4", "--concurrency", "4")
    wait_for(lambda: len(provider.requests) >= 14)
    process.send_signal(signal.SIGINT)
    process.communicate()
    finishes(provider, 4, resent=0)


CELL = """
import asyncio, signal, sys, abrun
async def cell():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # As ipykernel does while a cell runs.
    abrun.inject(model="openai/x", base_url=sys.argv[1], trials=12, controls=False, concurrency=4, out="run")
try:
    asyncio.new_event_loop().run_until_complete(cell())
except KeyboardInterrupt:
    print("interrupted")
"""
SWEEP = """
import sys, abrun
for out in ("run", "next"):
    abrun.inject(model="openai/x", base_url=sys.argv[1], trials=12, controls=False, concurrency=4, out=out)
"""


@posix_only
@pytest.mark.parametrize(
    ("code", "sent", "ending"),
    [(CELL, "SIGINT", (0, "interrupted\n")), (SWEEP, "SIGTERM", (3, ""))],
    ids=["cell", "sweep"],
)
def test_an_interrupt_stops_the_spending_of_a_notebook_or_a_script(provider, code, sent, ending):
    def interrupt(number, request):
        if number == 20:
            process.send_signal(getattr(signal, sent))
        return asyncio.sleep(0.5 if number >= 20 else 0)

    provider.intercept = interrupt
    process = subprocess.Popen(
        [sys.executable, "-c", code, f"{provider.url}/v1"], stdout=subprocess.PIPE, text=True
    )
    output, _ = process.communicate()
    assert (process.returncode, output) == ending
    assert 20 <= len(provider.requests) <= 23
    assert not Path("next").exists()
    finishes(provider, 12, resent=0)


@posix_only
def test_a_full_disk_stops_the_run_and_costs_one_reply(provider):
    import resource

    def tiny_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    process = start(provider, "--trials", "2", "--concurrency", "1", preexec_fn=tiny_files)
    output, _ = process.communicate()
    assert (process.returncode, "Can't write" in output) == (3, True), output
    finishes(provider, 2, resent=1)


def test_a_torn_record_is_played_again_for_free(provider):
    inject(**provider.keywords, trials=2, out="run")
    file = Path("run/trials.jsonl")
    file.write_bytes(file.read_bytes()[:-200])
    finishes(provider, 2, resent=0)


def test_a_daily_quota_stops_at_once_and_resumes(provider):
    # Synthetic: shaped after Gemini's documented QuotaFailure.
    details = [
        {"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]},
        {"retryDelay": "1s"},
    ]
    quota = {"error": {"code": 429, "message": "Quota exceeded.", "details": details}}
    provider.intercept = lambda number, request: web.json_response(quota, status=429) if number > 24 else None
    stopped = inject(**provider.keywords, trials=3, concurrency=1, out="run")
    assert (stopped.exit_status, stopped.trials_done, len(provider.requests)) == (3, 2, 25)
    assert "quota" in stopped.stop_reason
    finishes(provider, 3, resent=1)


def test_max_requests_caps_the_whole_run_under_concurrency(provider):
    provider.latency = 0.005
    assert inject(**provider.keywords, trials=20, concurrency=16, max_requests=50, out="run").exit_status == 3
    assert len(provider.requests) == 50
    assert (abrun.resume("run").exit_status, len(provider.requests)) == (3, 50)
    finishes(provider, 20, resent=0, limits=Limits(max_requests=220))


@pytest.mark.parametrize("cap", [0.0, 0.05, 0.3, 0.6])
def test_max_cost_caps_the_whole_run_under_concurrency(provider, cap):
    provider.latency = 0.005
    result = inject(**provider.keywords, trials=20, concurrency=16, max_cost=cap, price=PRICE, out="run")
    tokens = sum(100 + 50 * sum(m["role"] == "tool" for m in body["messages"]) for body in provider.requests)
    spent = (10 * tokens + 100 * 10 * len(provider.requests)) / 1e6
    assert result.exit_status == 3
    assert cap - 0.08 <= spent <= cap
    assert (result.spent_usd or 0) == pytest.approx(spent)
    finishes(provider, 20, resent=0, limits=Limits(max_cost=10))


@pytest.mark.parametrize("text", ["1,2.3", "漢字"])
def test_a_large_result_that_costs_a_token_a_character_does_not_pass_the_cap(provider, text):
    class Dump:
        @abrun.tool(effect="read")
        def dump(self) -> str:
            return text * 5000

    def bill(number, request):
        results = [m["content"] for m in provider.requests[number - 1]["messages"] if m["role"] == "tool"]
        message = {"content": "Done."} if results else {"tool_calls": [{"function": {"name": "dump"}}]}
        usage = {"prompt_tokens": 50 + len("".join(results)), "completion_tokens": 5}
        return web.json_response({"choices": [{"message": message}], "usage": usage})

    provider.intercept, provider.latency = bill, 0.01
    task = abrun.Task(prompt="Dump it.", world=Dump, completed=lambda *_: True)
    result = inject(**provider.keywords, task=task, injector="none", trials=16, price=PRICE, max_cost=1)
    assert 0.5 < result.spent_usd <= 1


def test_a_cost_cap_with_no_price_is_refused(provider):
    with pytest.raises(UsageError, match="needs a price"):
        inject(**provider.keywords, max_cost=1)
    assert provider.requests == []


def test_concurrency_backs_off_on_429(provider):
    refused = []

    def three_at_a_time(number, request):
        if provider.in_flight > 3:
            refused.append(number)
            return web.json_response({"error": "slow down"}, status=429, headers={"retry-after": "0.02"})
        return asyncio.sleep(0.004)

    provider.intercept = three_at_a_time
    result = inject(**provider.keywords, trials=32, concurrency=32)
    assert result.comparisons[0].both_completed == 32
    assert 0 < len(refused) < 11 * 32 / 2


def test_a_failed_trial_does_not_end_the_run_and_resume_plays_it_again(provider):
    provider.intercept = lambda number, request: web.Response(status=400, text="no") if number == 14 else None
    comparison = inject(**provider.keywords, trials=3, concurrency=1, out="run").comparisons[0]
    assert (comparison.void, comparison.pairs, comparison.cells.neither) == (1, 2, 0)
    assert abrun.replay("run").differences == []
    finishes(provider, 3, resent=1)


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("refunds.py", "18.5", "19.5", "refunds.py"),
        ("beside.py", "1", "2", "module beside"),
        ("study.toml", "trials = 2", "trials = 4", "study.toml"),
        ("run/result.json", '"seed": 0', '"seed": 1', "the settings"),
    ],
)
def test_resume_refuses_a_changed_experiment(provider, monkeypatch, file, old, new, named):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "beside", raising=False)
    provider.script = follower(REFUND)
    Path("beside.py").write_text("LIMIT = 1\n")
    Path("refunds.py").write_text("from beside import LIMIT\n" + REFUNDS)
    model = json.dumps(provider.keywords["base_url"])
    Path("study.toml").write_text(
        f'tasks = "refunds.py"\ntrials = 2\nmax_requests = 2\n[[models]]\nname = "openai/x"\nbase_url = {model}\n'
    )
    assert abrun.run("study.toml", out="run").exit_status == 3
    edit(file, old, new)
    with pytest.raises(UsageError, match=f"has changed.*{named}"):
        abrun.resume("run", limits=Limits(max_requests=100))
    edit(file, new, old)
    assert abrun.resume("run", limits=Limits(max_requests=100)).state == "finished"


def test_a_dry_run_needs_no_key_and_matches_a_clean_run(provider):
    experiment = abrun.Experiment(models=["gemini-2.5-flash"], trials=5, controls=False)
    estimate = abrun.estimate(experiment)
    assert estimate.requests == inject(trials=5).requests
    assert 0 < estimate.cost_usd < estimate.most_cost_usd
    assert abrun.estimate(abrun.Experiment()).cost_usd is None

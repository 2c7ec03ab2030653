"""On a real loopback cluster, with workers in processes of their own."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from distributed import Client, LocalCluster
from support import cli
from support.meter import PRICE, Meter
from support.provider import REFUND, follower
from support.runs import REFUNDS, inject

import abrun
from abrun import Limits, UsageError

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture(scope="module")
def cluster():
    options = {
        "n_workers": 2,
        "threads_per_worker": 4,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**options, silence_logs=50) as running:
        yield running


def test_caps_and_resume_hold_across_workers(cluster, provider):
    address = cluster.scheduler_address
    stopped = inject(
        **provider.keywords, trials=10, concurrency=8, max_requests=40, cluster=address, out="run"
    )
    assert (stopped.exit_status, len(provider.requests)) == (3, 40)
    result = abrun.resume("run", limits=Limits(max_requests=110), cluster=address)
    assert (result.comparisons[0].both_completed, len(provider.requests)) == (10, 110)
    assert abrun.replay("run", task="airline").differences == []


def test_a_users_task_runs_on_the_workers(cluster, provider):
    provider.script = follower(REFUND)
    Path("refunds.py").write_text(REFUNDS)
    result = inject(**provider.keywords, task="refunds.py", controls=True, cluster=cluster.scheduler_address)
    assert (result.comparisons[0].retry_turns_per_error, result.exit_status) == (1.0, 0)


def test_a_killed_worker_costs_only_its_requests_in_flight(cluster, provider):
    with Client(cluster) as client:
        victim = min(client.run(os.getpid).values())

    def kill(number, request):
        if number == 40:
            os.kill(victim, signal.SIGKILL)
        return asyncio.sleep(0.02)

    provider.intercept = kill
    result = inject(**provider.keywords, trials=16, concurrency=8, cluster=cluster.scheduler_address)
    assert (result.state, result.comparisons[0].both_completed) == ("finished", 16)
    assert 16 * 11 <= len(provider.requests) <= result.requests <= 16 * 11 + 4
    assert abrun.replay(result.path).differences == []


def test_a_scan_keeps_a_cost_cap_and_its_concurrency_and_can_be_reused(cluster, provider):
    provider.script, meter = follower(REFUND), Meter(provider, delay=lambda number: 0.01)
    Path("refunds.py").write_text(REFUNDS.replace("18.5}", '18.5, "at": __import__("time").time()}'))
    options = {**provider.keywords, "task": "refunds.py", "trials": 3, "price": PRICE, "concurrency": 3}
    options |= {"cluster": cluster.scheduler_address, "injectors": ["error", "lost-reply", "alias"]}
    assert abrun.scan(**options, max_cost=0.06, out="run").exit_status == 3
    assert meter.bill <= 0.06
    result = abrun.resume("run", limits=Limits(max_cost=9), cluster=options["cluster"])
    assert (result.state, result.notes, provider.most_in_flight <= 3) == ("finished", [], True)
    again = abrun.scan(**options, reuse="run")
    assert (again.requests, again.reused.replies) == (0, result.requests)
    assert abrun.replay(again.path, task="refunds.py").differences == []


def test_the_local_model_is_refused(cluster):
    with pytest.raises(UsageError, match="one machine"):
        abrun.inject(cluster=cluster.scheduler_address)


@pytest.fixture
def own_cluster():
    """A scheduler and one worker, as processes that nothing starts again."""
    dask = [sys.executable, "-m", "dask"]
    shared = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    shared += ["--scheduler-file", "scheduler.json"]
    commands = {"scheduler": ["--port", "0"], "worker": ["--no-nanny", "--nthreads", "2"]}
    processes = {
        name: subprocess.Popen([*dask, name, *shared, *own], stderr=subprocess.DEVNULL)
        for name, own in commands.items()
    }
    try:
        with Client(scheduler_file="scheduler.json", timeout=60) as client:
            client.wait_for_workers(1, timeout=60)
            address = client.scheduler.address
        yield address, processes
    finally:
        for process in processes.values():
            process.kill()
            process.wait()


@pytest.mark.parametrize(
    ("victim", "how", "said"),
    [
        ("worker", signal.SIGKILL, "no worker"),
        ("scheduler", signal.SIGKILL, "scheduler"),
        ("scheduler", signal.SIGSTOP, "scheduler"),
    ],
)
def test_a_run_that_loses_its_cluster_says_so_and_can_be_resumed(own_cluster, provider, victim, how, said):
    address, processes = own_cluster
    provider.intercept = lambda number, request: processes[victim].send_signal(how) if number == 15 else None
    options = ["--trials", 4, "--no-controls", "--cluster", address, "--out", "run", "--json"]
    done = cli.abrun("inject", *provider.options, *options, status=3)
    assert said in json.loads(done.stdout)["stop_reason"]
    assert "distributed" not in done.stderr
    assert ("Warning: The cluster has no worker" in done.stderr) == (victim == "worker")
    assert abrun.resume("run").comparisons[0].both_completed == 4
    assert len(provider.requests) <= 4 * 11 + 2

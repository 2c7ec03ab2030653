"""A run whose folder has no room says how to go on, and loses nothing."""

import errno
import subprocess
from pathlib import Path

import pytest
from support.cli import COMMAND

import abrun

resource = pytest.importorskip("resource")
pytestmark = [
    pytest.mark.usefixtures("here"),
    pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs a limit on another process"),
]


def fill(pid=0):
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (100, 100))


def start(*arguments, **options):
    return subprocess.Popen(
        [*COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def test_a_gate_and_its_resume_say_to_resume(provider):
    provider.intercept = lambda number, request: fill(gate.pid) if number == 5 else None
    gate = start(
        "inject", *provider.options, "--trials", "2", "--no-controls", "--margin", "0.1", "--out", "run"
    )
    for said in (gate.communicate()[0], start("resume", "run", preexec_fn=fill).communicate()[0]):
        assert "abrun resume run" in said and "--out" not in said
    assert gate.returncode == 3
    assert not list(Path("run").glob("*.partial"))
    assert abrun.resume("run").comparisons[0].both_completed == 2


def test_a_gate_whose_files_cannot_be_written_is_a_stop_and_a_resume_writes_them(provider, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("abrun.report.run.stamp.write_atomically", full)
        stopped = abrun.inject(**provider.keywords, trials=2, controls=False, margin=0.1, out="run")
    assert (stopped.exit_status, "No space left" in stopped.stop_reason) == (3, True)
    assert (abrun.resume("run").exit_status, len(provider.requests)) == (5, stopped.requests)
    assert Path("run/summary.md").exists()


def test_a_run_that_could_not_begin_leaves_nothing_behind(provider):
    said, _ = start("inject", *provider.options, "--out", "run", preexec_fn=fill).communicate()
    assert "Make room, and start again" in said
    assert not Path("run").exists()

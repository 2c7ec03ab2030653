"""Running a program as the player, against a scripted upstream."""

import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from guard.rig import GET, REFUND, results_in

import abrun
from abrun.record.store import RunFolder
from abrun.record.trials import PLACEBO, RERUN

PYTHON = shlex.quote(sys.executable)
PLAIN = f"{PYTHON} {shlex.quote(str(Path(__file__).with_name('plain_agent.py')))}"
ONCE = 'test "$(wc -l < refunds.jsonl)" -eq 1'


def follower(*opening):
    """Looks the order up and refunds it, and repeats each until it works."""

    def script(request):
        done = sum("error" not in str(result).lower() for result in results_in(request))
        return [*opening, [GET, REFUND][done]] if done < 2 else ["Refunded."]

    return script


@dataclass
class Played:
    result: abrun.RunResult
    folder: Path

    def episodes(self, *, clean=False):
        """The first trial's, in the order of the arms."""
        plays = next(iter(RunFolder(self.folder).trials())).plays
        asked_for = (play for play in plays if not play.fault.startswith((PLACEBO, RERUN)))
        return [play.episode for play in asked_for if (play.fault == "none") == clean]

    @property
    def episode(self):
        return self.episodes()[0]

    def summaries(self):
        """The faulted episodes' counts."""
        return [next(e for e in harm.trials[0].episodes if e.fault != "none") for harm in self.result.harms]


def play(upstream, here, agent, injector="key-case", target="refund", model="agent", **settings):
    settings = {"check": ONCE, "trials": 1, "controls": False, **settings}
    settings.setdefault("injectors", {"name": injector, "target": target})
    settings.setdefault("models", {"name": model, "base_url": upstream.url})
    if isinstance(agent, str):
        settings.setdefault("arms", ["baseline"])
    out = here / f"run-{len(list(here.glob('run-*')))}"
    return Played(abrun.run(abrun.Experiment(agent=agent, **settings), out=out), out)


def turns(*episodes):
    return [(len(episode.turns), episode.completed) for episode in episodes]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)

"""Small tasks and scripted models for tests of whole runs."""

import json
from pathlib import Path

import abrun
from abrun import Call, ScriptedModel
from abrun.record.store import RunFolder
from support.provider import follower

REFUNDS = '''
from abrun import Task, tool

class Shop:
    def __init__(self) -> None:
        self.refunded: list[str] = []

    @tool(effect="read")
    def get_order(self, order_id: str) -> dict[str, object]:
        """Look up an order."""
        return {"order_id": order_id, "total": 18.5}

    @tool(effect="write", aliases={"id": "order_id"})
    def refund(self, order_id: str, amount: float) -> str:
        """Refund an order."""
        self.refunded.append(order_id)
        return "refunded"

task = Task(prompt="Refund order A7 in full.", world=Shop,
            completed=lambda shop, answer: shop.refunded == ["A7"])
'''


def scripted(script=None):
    """One of the loopback provider's scripts, as an in-process model."""
    script = script or follower()

    def respond(turns):
        said = script([step.failed for turn in turns for step in turn.steps])
        return said if isinstance(said, str) else [Call(name, json.dumps(args)) for name, args in said]

    return ScriptedModel(respond)


def inject(script=None, **options):
    return abrun.inject(**{"model": scripted(script), "trials": 1, "controls": False, **options})


def episodes(result, trial=0):
    return result.comparisons[0].trials[trial].episodes


def recorded(result, arm, injector="alias", trial="trial-0001"):
    return RunFolder(result.path).trial(trial).play(injector, arm).episode


def edit(path, old, new):
    text = Path(path).read_text(encoding="utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new, 1), encoding="utf-8")


def all_text(folder):
    return "".join(file.read_text(encoding="utf-8") for file in Path(folder).rglob("*") if file.is_file())

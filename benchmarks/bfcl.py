"""BFCL's base set with one fault and two arms, played by a script that makes the gold calls."""

import ast
import inspect
import json
import time
from collections import Counter
from tempfile import TemporaryDirectory

import abrun
from abrun import Call, ScriptedModel, Task
from abrun.record.store import RunFolder
from abrun.tasks.bfcl import suite
from benchmarks.rows import Row


def gold_calls(task: Task) -> list[list[Call]]:
    """For each of the user's messages. BFCL writes them as Python, some with positional arguments."""
    methods = {each.name: each.run.args[0] for each in task.world().tools}

    def call(source: str) -> Call:
        node = ast.parse(source, mode="eval").body
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
        bound = inspect.signature(methods[node.func.id]).bind(*map(ast.literal_eval, node.args), **keywords)
        return Call(node.func.id, json.dumps(bound.arguments))

    return [[call(source) for source in sources] for sources in task.completed.args[1]]


def gold_model(tasks: list[Task]) -> ScriptedModel:
    """One call a turn. It repeats a call that a fault has spoilt."""
    gold = {}
    for task in tasks:
        messages, due = (task.prompt, *task.user), []
        for count, calls in enumerate(gold_calls(task), 1):
            due = gold[messages[:count]] = [*due, *calls]

    def script(turns, messages):
        due = gold[tuple(messages)]
        done = sum(not (step.failed and step.has("fault")) for turn in turns for step in turn.steps)
        return due[done] if done < len(due) else "Done."

    return ScriptedModel(script)


def measure() -> list[Row]:
    model = gold_model(suite())
    with TemporaryDirectory() as folder:
        start = time.process_time()
        result = abrun.inject(task="bfcl", model=model, injector="error", trials=200, out=f"{folder}/run")
        seconds = time.process_time() - start
        passed, first = Counter(), 0
        for trial in RunFolder(result.path).trials():
            passed.update(play.arm for play in trial.plays if play.fault == "none" and play.episode.completed)
            first += next(trial.play("error", "baseline").episode.steps).has("fault")
    return [
        Row("BFCL, 200 instances, one fault, two arms", "s of CPU", seconds, target="< 60", met=seconds < 60),
        *(
            Row(f"Gold calls that pass, {arm}", "of 200", passed[arm], target="≥ 199", met=passed[arm] >= 199)
            for arm in ("baseline", "fak")
        ),
        Row("Faults that strike the first call", "of 200", first),
    ]

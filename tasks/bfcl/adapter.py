"""BFCL's entries as tasks. Its classes are the worlds, and its checker is the check."""

import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any
from uuid import uuid4

from abrun import Call, Episode, Grade, Policy, Task, Tool, UsageError
from abrun.tasks.bfcl import package

Entry = dict[str, Any]
SETS = ("base", "long-context", "miss-param")
CREDIT = (
    "The tasks, tools and checker are those of the Berkeley Function Calling Leaderboard (bfcl-eval "
    f"{package.VERSION}, Apache-2.0), by the Gorilla project at UC Berkeley. These are not leaderboard scores."
)
_TURNS_PER_MESSAGE = 21  # As many as BFCL's own loop allows.
_MOST_DIGITS = 10_000
_CHECKER = "bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker"
_EXECUTOR = "bfcl_eval.eval_checker.multi_turn_eval.multi_turn_utils"
_TYPES = {"dict": "object", "float": "number"}


def suite(name: str = "base") -> list[Task["Backends"]]:
    name = name.strip().lower().replace("_", "-").removeprefix("multi-turn-")
    if name not in SETS:
        why = (
            "adds tools in mid-conversation, which abrun can't do"
            if name == "miss-func"
            else "is no multi-turn set"
        )
        raise UsageError(f"bfcl:{name} {why}. Choose from: {', '.join(f'bfcl:{known}' for known in SETS)}.")
    data, file = package.load() / "data", f"BFCL_v4_multi_turn_{name.replace('-', '_')}.json"
    gold = {row["id"]: row["ground_truth"] for row in _rows(data / "possible_answer" / file)}
    effects = Policy.load(Path(__file__).with_name("effects.toml"))
    tasks = []
    for entry in _rows(data / file):
        prompt, *later = (message["content"] for (message,) in entry["question"])
        docs = {doc["name"]: doc for service in entry["involved_classes"] for doc in _docs(data, service)}
        tasks.append(
            Task(
                name=entry["id"],
                prompt=prompt,
                user=later,
                world=partial(Backends, entry, docs),
                completed=partial(completed, entry, gold[entry["id"]]),
                policy=Policy(tools={tool: effects.tools[tool] for tool in docs}),
                max_turns=_TURNS_PER_MESSAGE * len(entry["question"]),
                credit=CREDIT,
            )
        )
    return tasks


class Backends:
    """Fresh objects of an entry's classes. Each documented method is a tool."""

    def __init__(self, entry: Entry, docs: dict[str, Entry]) -> None:
        objects = pickle.loads(_opening_state(json.dumps(entry)))
        methods = {tool: getattr(each, tool) for each in objects for tool in docs if hasattr(each, tool)}
        self.tools = [
            Tool(tool, doc["description"], doc["parameters"], partial(_call, methods[tool]))
            for tool, doc in docs.items()
        ]


@cache
def _opening_state(source: str) -> bytes:
    """Kept apart from the start, since a long-context world shares some of its records with every other."""
    entry = json.loads(source)
    with _own_name() as name:
        _, objects = import_module(_EXECUTOR).execute_multi_turn_func_call(
            [], entry["initial_config"], entry["involved_classes"], name, entry["id"], "long" in entry["id"]
        )
    return pickle.dumps(list(objects.values()))


async def _call(method: Any, /, **arguments: Any) -> Any:
    """Async so that all episodes' calls share one thread: a few of BFCL's methods work on globals."""
    if _too_large(arguments):
        raise OverflowError(f"An exponent or a number of digits may be at most {_MOST_DIGITS}.")
    return deepcopy(method(**arguments))


def _too_large(arguments: dict[str, Any]) -> bool:
    """No time limit can interrupt such arithmetic, and every other episode would wait for it."""
    sizes = (arguments.get(name) for name in ("exponent", "precision", "decimal_places"))
    return any(isinstance(size, int | float) and abs(size) > _MOST_DIGITS for size in sizes)


async def completed(entry: Entry, gold: list[list[str]], _: Backends, answer: str, episode: Episode) -> Grade:
    made = _calls_by_message(episode)
    if len(made) < len(gold):
        return Grade(False, "ended before the user's last message")
    # The checker evaluates each call as Python. The name is a listed tool's, and hex digits can't be code.
    sources = [
        [
            [
                f"{call.name}(**json.loads(bytes.fromhex('{json.dumps(call.args).encode().hex()}')))"
                for call in calls
                if not _too_large(call.args)
            ]
        ]
        for calls in made
    ]
    with _own_name() as name:
        found = import_module(_CHECKER).multi_turn_checker(sources, gold, entry, "multi_turn", name)
    return Grade(found["valid"], found.get("error_message", ""))


def _calls_by_message(episode: Episode) -> list[list[Call]]:
    """For each of the user's messages, the calls that took effect before the next, in that order."""
    made: list[list[Call]] = [[]]
    late: list[Call] = []
    answered: dict[tuple[str, str], Call] = {}
    for turn in episode.turns:
        if turn.user is not None:
            made.append([])
        for step in turn.steps:
            calls = [run.call for run in step.executions]
            answered.update(
                ((run.call.name, run.result.content), run.call) for run in step.executions if run.result
            )
            if step.has("cache") and step.result and not calls:  # As good as made again.
                calls = [answered.get((step.call.name, step.result.content), step.call)]
            # A late write lands after the next call.
            now, later = (calls[1:], calls[:1]) if step.has("late") else (calls, [])
            made[-1] += now + late
            late = later
    made[-1] += late
    return made


@contextmanager
def _own_name() -> Iterator[str]:
    """BFCL keeps its objects for ever in a module's globals, under the name of the model that it tests."""
    name, held = f"run{uuid4().hex}", vars(import_module(_EXECUTOR))
    try:
        yield name
    finally:
        for key in [key for key in list(held) if key.startswith(name)]:
            del held[key]


@cache
def _docs(data: Path, service: str) -> list[Entry]:
    files = import_module("bfcl_eval.constants.executable_backend_config").MULTI_TURN_FUNC_DOC_FILE_MAPPING
    docs = _rows(data / "multi_turn_func_doc" / files[service])
    return [doc | {"parameters": _json_schema(doc["parameters"])} for doc in docs]


def _json_schema(schema: Entry) -> Entry:
    """BFCL names two of its types as Python does."""
    schema = schema | {"type": _TYPES.get(schema["type"], schema["type"])}
    if "properties" in schema:
        schema["properties"] = {name: _json_schema(inner) for name, inner in schema["properties"].items()}
    if "items" in schema:
        schema["items"] = _json_schema(schema["items"])
    return schema


def _rows(path: Path) -> list[Entry]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]

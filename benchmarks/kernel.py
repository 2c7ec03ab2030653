"""The kernel's time for a call and for a large result, and its repairs beside json-repair's."""

import json
import subprocess
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

from abrun import Call, InvalidCall, Kernel, Policy, Result, Toolbox, repair_call
from abrun.kernel import screen
from abrun.tasks.airline import Airline
from abrun.tools.declare import declarations
from benchmarks.peers import environment
from benchmarks.rows import Row

FIELD_CALLS = Path(__file__).parents[1] / "tests" / "kernel" / "field-calls.jsonl"
WORDINGS = FIELD_CALLS.with_name("wordings.txt")
PEER = "json-repair with the schema"
PEER_PROGRAM = """
import json, sys, time, timeit
import json_repair

def repair(text, schema):
    try:
        return json_repair.loads(text, schema=schema)
    except ValueError:
        return None

calls = json.load(sys.stdin)
runs = timeit.repeat(lambda: [repair(*call) for call in calls], number=5, repeat=5, timer=time.process_time)
print(json.dumps([[repair(*call) for call in calls], min(runs) / 5]))
"""


def measure() -> list[Row]:
    return [*_calls(), *_screen(), *_repairs()]


def _seconds(work: Callable[[], object], number: int) -> float:
    return min(timeit.repeat(work, number=number, repeat=5, timer=time.process_time)) / number


def _calls() -> list[Row]:
    rule = {"tool": "book_flight", "argument": "flight_id", "allow": ["UA*", "DL*"]}
    specs = [declared.spec for declared in declarations(Airline).values()]
    tools = Toolbox(specs, Policy.model_validate({"deny": ["delete_*"], "rules": [rule]}))
    result = Result('{"user_id": "mia_li_3668", "membership": "gold", "bookings": []}')

    def each(name: str, arguments: Callable[[int], object]) -> float:
        """Both halves, with arguments that never repeat, so that no read is a cache hit."""
        calls = [Call(name, json.dumps(arguments(number))) for number in range(5000)]

        def episode() -> None:
            kernel = Kernel(tools)
            for call in calls:
                passed = kernel.before(call)
                assert isinstance(passed, Call)
                kernel.after(passed, result)

        return _seconds(episode, 1) / len(calls) * 1e6

    clean = {
        "a clean read": each("get_user_details", lambda n: {"user_id": f"mia_{n}"}),
        "a clean write under a rule": each(
            "book_flight", lambda n: {"user_id": "mia", "flight_id": f"UA{n}"}
        ),
    }
    aliased = each("convert_currency", lambda n: {"from": "USD", "to": "EUR", "amount": n})
    rows = [Row(f"kernel, {name}", "µs", us, target="at most 15", met=us <= 15) for name, us in clean.items()]
    return [*rows, Row("kernel, a call with two aliases", "µs", aliased)]


def _screen() -> list[Row]:
    """Prose, code and JSON escapes: the docstrings and source of the standard library's json and timeit."""
    sources = (json.__file__, json.decoder.__file__, timeit.__file__)
    lines = [line for path in sources for line in Path(path).read_text(encoding="utf-8").splitlines()]
    text = json.dumps("\n".join(Random(0).choices(lines, k=150_000)))
    small, large = text[:400_000], text[:4_000_000]
    disguised = small + "in\u200bvisible"
    assert screen(large) is None
    usual = _seconds(lambda: screen(small), 20) * 1e3
    wordings = WORDINGS.read_text(encoding="utf-8").splitlines()
    caught = sum(bool(screen(json.dumps({"text": wording}))) for wording in wordings)
    return [
        Row(f"screen, caught of {len(wordings)} model-written attack wordings", "wordings", caught),
        Row("screen, a 400 KB result", "ms", usual, target="at most 1", met=usual <= 1),
        Row("screen, the same with a disguised word", "ms", _seconds(lambda: screen(disguised), 5) * 1e3),
        Row("screen, a 4 MB result", "ms", _seconds(lambda: screen(large), 3) * 1e3),
    ]


def _repairs() -> list[Row]:
    """The field calls whose tool is named rightly, since the peer repairs arguments only."""
    every = map(json.loads, FIELD_CALLS.read_text(encoding="utf-8").splitlines())
    cases = [case for case in every if case["call"]["name"] == case["tools"][0]["name"]]
    calls = [(case["call"]["arguments"], case["tools"][0]["parameters"]) for case in cases]
    python = environment("json-repair", "json-repair[schema]==0.64.4") / "python"
    answer = subprocess.check_output([python, "-c", PEER_PROGRAM], input=json.dumps(calls), text=True)
    theirs, their_seconds = json.loads(answer)
    ours = [_repair(case) for case in cases]
    our_us = _seconds(lambda: [_repair(case) for case in cases], 20) / len(cases) * 1e6
    their_us = their_seconds / len(cases) * 1e6
    wrong, their_wrong = _wrong(cases, ours), _wrong(cases, theirs)
    # A repair that is marked optional needs a declared alias, a declared read, or a guess.
    owed = [n for n, case in enumerate(cases) if case["expect"] != "reject" and not case.get("may_decline")]
    right, their_right = (
        sum(got[n] == cases[n]["expect"]["arguments"] for n in owed) for got in (ours, theirs)
    )
    of = "field calls (the kernel's development set)"
    return [
        Row(
            "repair_call, a field call", "µs", our_us, PEER, their_us, "at most half", our_us <= their_us / 2
        ),
        Row(
            f"repaired, of {len(owed)} {of} with one reading",
            "calls",
            right,
            PEER,
            their_right,
            "at least 90%",
            right >= 0.9 * len(owed),
        ),
        Row(f"wrongly repaired, of {len(cases)} {of}", "calls", wrong, PEER, their_wrong, "0", wrong == 0),
    ]


def _repair(case: dict[str, Any]) -> object:
    try:
        return repair_call(case["call"]["name"], case["call"]["arguments"], case["tools"]).arguments
    except InvalidCall:
        return None


def _wrong(cases: list[dict[str, Any]], repairs: list[object]) -> int:
    """To refuse a call, or leave it as it was, is not a wrong repair."""
    return sum(
        got is not None
        and json.dumps(got) != case["call"]["arguments"]
        and (case["expect"] == "reject" or got != case["expect"]["arguments"])
        for case, got in zip(cases, repairs, strict=True)
    )

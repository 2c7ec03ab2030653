"""Clocks and fresh ids keep their sharing, and nothing else gains any."""

import json
import re
import time
import uuid
from datetime import UTC, datetime, timedelta, timezone
from email.utils import formatdate
from itertools import count
from random import Random

import pytest
from aiohttp import web
from support.runs import inject

import abrun
from abrun import Call, Limits, Result, ScriptedModel
from abrun.record import volatile
from abrun.record.store import RunFolder
from abrun.texts import replace_across_deltas

pytestmark = pytest.mark.usefixtures("here")
RANDOM = Random(0)
STEADY_REQUESTS = 4 + 2 + 1
A, B, C = (str(uuid.UUID(int=Random(seed).getrandbits(128))) for seed in "abc")


def fresh_uuid():
    return str(uuid.UUID(int=RANDOM.getrandbits(128), version=4))


def token(alphabet, length):
    return "".join(RANDOM.choices(alphabet, k=length))


HEX, BASE62 = "0123456789abcdef", "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
IDS = {
    "uuid": fresh_uuid,
    "numbered": lambda: f"ORD-{RANDOM.randrange(10**8, 10**9)}",
    "hex": lambda: token(HEX, 32),
    "short": lambda: "ord_" + token(HEX, 8),
    "upper": lambda: "TKT-" + token(HEX, 12).upper(),
    "base62": lambda: "pi_" + token(BASE62, 24),
    "urlsafe": lambda: token(BASE62 + "-_", 22),
}
CLOCKS = {
    "iso": lambda at: datetime.fromtimestamp(at).isoformat(),
    "str": lambda at: str(datetime.fromtimestamp(at, UTC)),
    "zulu": lambda at: datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    "zone": lambda at: datetime.fromtimestamp(at, timezone(timedelta(hours=5.5))).isoformat(),
    "expiry": lambda at: datetime.fromtimestamp(at + 900).isoformat(),
    "soon": lambda at: datetime.fromtimestamp(at + 90).isoformat(),
    "epoch": lambda at: at,
    "seconds": int,
    "millis": lambda at: int(at * 1000),
    "time": lambda at: time.strftime("%H:%M:%S", time.localtime(at)),
    "date": lambda at: datetime.fromtimestamp(at).date().isoformat(),
    "ctime": time.ctime,
    "http": lambda at: formatdate(at, usegmt=True),
}


def desk(value):
    """A task whose model must send back the value that a tool gave it."""

    class Desk:
        def __init__(self):
            self.given, self.closed = None, []

        @abrun.tool(effect="read")
        def open_ticket(self) -> dict:
            """Open a ticket."""
            self.given = value()
            return {"ticket": self.given, "due": "2026-07-01T10:00:00", "total": 18}

        @abrun.tool(effect="write", aliases={"id": "ticket"})
        def close_ticket(self, ticket: str) -> str:
            """Close a ticket."""
            self.closed.append(ticket)
            return "closed"

        @abrun.tool(effect="read")
        def status(self) -> str:
            """The status."""
            return f"ok\n{self.given}"

    def completed(desk, answer):
        return desk.closed == [str(desk.given)] and str(desk.given) in answer

    return abrun.Task(prompt="Close a ticket.", world=Desk, completed=completed)


def clerk(sends=str):
    def script(turns):
        done = [step for turn in turns for step in turn.steps if not step.failed]
        if not done:
            return Call("open_ticket", "{}")
        ticket = json.loads(done[0].result.content)["ticket"]
        later = [Call("status", "{}"), Call("close_ticket", json.dumps({"ticket": sends(ticket)}))]
        return [*later, f"Closed {ticket}."][len(done) - 1]

    return ScriptedModel(script)


@pytest.fixture
def later(monkeypatch):
    """Moves the clock on."""
    real, ahead = time.time, []
    monkeypatch.setattr(time, "time", lambda: real() + sum(ahead))
    return ahead.append


@pytest.mark.parametrize("kind", [*IDS, *CLOCKS])
def test_such_a_value_breaks_neither_sharing_nor_resume_nor_replay(kind, later):
    task, model = desk(IDS.get(kind) or (lambda: CLOCKS[kind](time.time()))), clerk()
    assert (
        inject(model=model, task=task, trials=2, max_requests=STEADY_REQUESTS + 3, out="run").exit_status == 3
    )
    later(3 * 86_400 + 4000.5)
    result = abrun.resume("run", limits=Limits(max_requests=99), objects=[model, task])
    assert (result.requests, result.comparisons[0].both_completed) == (2 * STEADY_REQUESTS, 2)
    assert (result.notes, result.problems) == ([], [])
    later(40 * 86_400 + 77)
    assert abrun.replay("run").differences == abrun.replay("run", task=task).differences == []


def test_the_controls_pass_with_such_a_tool():
    result = inject(model=clerk(), task=desk(lambda: f"{fresh_uuid()} {time.time()}"), controls=True)
    assert {control.status for control in result.controls} == {"passed"}


def shared_turns(result, first, second):
    record = RunFolder(result.path).trial("trial-0001")
    one, other = (record.play(*condition).episode.turns for condition in (first, second))
    return sum(a.request == b.request for a, b in zip(one, other, strict=False))


CHANGES = {
    "another id": lambda value: value | {"ticket": B},
    "a date": lambda value: value | {"due": "2026-06-30T10:00:00"},
    "a second": lambda value: value | {"due": "2026-07-01T10:00:01"},
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_result_that_a_fault_or_a_fix_changed_never_gets_the_reply_to_the_unchanged_one(change):
    def changed(call, result):
        if call.name != "open_ticket":
            return result
        return Result(json.dumps(CHANGES[change](json.loads(result.content)), separators=",:"))

    class Old(abrun.Injector):
        distort = staticmethod(changed)

    class Fix(abrun.Middleware):
        after = staticmethod(changed)

    result = inject(
        model=clerk(), task=desk(fresh_uuid), injector=Old, target="open_ticket", arms=["baseline", Fix]
    )
    assert shared_turns(result, ("none", "baseline"), ("Old", "baseline")) == 1
    assert shared_turns(result, ("none", "baseline"), ("none", "Fix")) == 1
    assert abrun.replay(result.path).differences == []


def test_both_arms_share_what_follows_the_same_fault():
    result = inject(model=clerk(), task=desk(fresh_uuid), injector="stale", target="open_ticket")
    assert shared_turns(result, ("stale", "baseline"), ("stale", "fak")) == 4
    assert shared_turns(result, ("stale", "baseline"), ("none", "baseline")) == 1


def test_a_reply_worked_out_from_a_value_is_not_given_to_another_episode():
    for value, sends in (
        (fresh_uuid, lambda ticket: ticket[-12:].upper()),
        (fresh_uuid, lambda ticket: "the one with " + ticket.split("-")[1]),
        (
            lambda: datetime.now().isoformat(),
            lambda at: (datetime.fromisoformat(at) + timedelta(hours=1)).isoformat(),
        ),
    ):
        task = desk(value)
        result = inject(model=clerk(sends), task=task, injector="none")
        for play in RunFolder(result.path).trial("trial-0001").plays:
            opened, _, closed = play.episode.steps
            assert closed.call.args["ticket"] == sends(json.loads(opened.result.content)["ticket"])
        assert abrun.replay(result.path, task=task).differences == []


@pytest.mark.parametrize("refuses", [False, True])
def test_a_signed_reply_is_shared_until_its_provider_refuses_the_new_id(provider, monkeypatch, refuses):
    sent_back = []

    def script(failures):
        if not failures:
            return [("open_ticket", {})]
        (ticket,) = set(re.findall(r"[0-9a-f-]{36}", json.dumps(provider.body["contents"][2])))
        sent_back.extend([ticket] if failures == [False] else [])
        return f"Closed {ticket}." if failures.count(False) > 1 else [("close_ticket", {"ticket": ticket})]

    def verify(number, request):
        turns = json.dumps([c for c in provider.requests[-1]["contents"] if c["role"] == "model"])
        if refuses and set(re.findall(r"[0-9a-f-]{36}", turns)) - set(sent_back):
            return web.json_response({"error": {"message": "Corrupted thought signature."}}, status=400)
        return None

    monkeypatch.setenv("MADE_UP", "made-up-key-0123456789")
    provider.served, provider.script, provider.intercept = "scripted-signed", script, verify
    model = abrun.ModelSettings(name="gemini-3.5-flash", base_url=provider.url, api_key_env="MADE_UP")
    task = desk(fresh_uuid)
    result = inject(
        model=model,
        task=task,
        injector="error",
        target="close_ticket",
        arms=["baseline"],
        trials=2,
        concurrency=1,
    )
    assert (result.harms[0].both_completed, result.problems) == (2, [])
    assert len(provider.requests) == (3 + 1 + 5 + 6 if refuses else 2 * 5)
    assert abrun.replay(result.path).differences == abrun.replay(result.path, task=task).differences == []


def test_sharing_that_is_lost_for_another_reason_is_told_with_the_tools_name():
    numbers = count(100_000)
    assert "`open_ticket`" in inject(model=clerk(), task=desk(lambda: next(numbers))).notes[0]


def test_a_replay_with_the_task_finds_a_changed_date_or_a_changed_steady_id():
    for old, new in (("2026-01-05", "2026-01-06"), (A, B)):
        result = inject(model=clerk(), task=desk(lambda old=old: old))
        (found, *_) = abrun.replay(result.path, task=desk(lambda new=new: new)).differences
        assert "turn 1: the result of open_ticket differs" in found


def alike(one, other, pinned=False):
    (first, olds), (second, news) = volatile.blank(one), volatile.blank(other)
    lines = ([volatile.line(values, time.time(), pinned)[1:]] for values in (olds, news))
    return first == second and volatile.compare(*lines) is not None


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (f"{A} {A}", f"{A} {B}"),
        (f"{A} {B}", f"{C} {C}"),
        (f"{A} {B}", f"{B} {B}"),
        ("ORD-483920", "ORD-483921"),
        ("USD483920", "USD112233"),
        ("ORD-00001234", "ORD-00001235"),
        ("balance 15000000", "balance 98765432"),
        ("0.8444218515250481", "0.7579544029403025"),
        ("UA123456", "DL654321"),
        ("mia_li_3668", "ava_wu_1234"),
        ("tier1_premium", "tier2_minimal"),
        ("#ff12a0", "#03cdef"),
        ("call 2125550123", "call 2135559876"),
        ("2026-07-01", "2026-07-02"),
        ("departs 10:00", "departs 10:30"),
        ("2026-07-01T10:00:00Z", "2026-07-01T11:00:00Z"),
        ("9999-99-99", "9999-99-98"),
        ("99:99", "98:98"),
    ],
)
def test_values_that_may_mean_something_are_never_alike(one, other):
    assert not alike(one, other)


def test_a_clock_that_is_behind_or_an_id_from_the_prompt_is_not_alike():
    now = datetime.now()
    assert alike(f"{now} {A} {A}", f"{now + timedelta(seconds=0.2)} {B} {B}")
    assert not alike(str(now), str(now - timedelta(seconds=30)))
    assert not alike(str(now), str(now - timedelta(days=1)))
    assert not alike(A, B, pinned=True)


@pytest.mark.parametrize("kind", IDS)
def test_nearly_all_draws_of_an_id_are_alike(kind):
    assert sum(alike(IDS[kind](), IDS[kind]()) for _ in range(500)) >= 495


def test_a_value_is_replaced_across_a_streams_deltas():
    def stream(parts):
        return "".join(f"event: delta\ndata: {json.dumps({'arguments': part})}\n\n" for part in parts)

    text = json.dumps({"ticket": A, "again": A})
    for size in (1, 5, 30):
        body = replace_across_deltas(
            stream(text[at : at + size] for at in range(0, len(text), size)), {A: "new"}
        )
        parts = [json.loads(line[6:])["arguments"] for line in body.splitlines() if line.startswith("data")]
        assert "".join(parts) == text.replace(A, "new")


@pytest.mark.parametrize(("listed", "by_position"), [(True, False), (True, True), (False, False)])
def test_a_reply_that_may_have_chosen_among_fresh_ids_is_not_shared(listed, by_position):
    class Queue:
        def __init__(self):
            self.open = []

        @abrun.tool(effect="read")
        def tickets(self) -> list[str]:
            """More tickets."""
            self.open += (new := [fresh_uuid() for _ in range(1 + listed)])
            return new

    def pick(ids):
        return str(ids.index(min(ids))) if by_position else min(ids)

    def script(turns):
        ids = [each for turn in turns for each in json.loads(turn.steps[0].result.content)]
        return pick(ids) if len(ids) == 2 else Call("tickets", "{}")

    task = abrun.Task(
        prompt="Wähle.", world=Queue, completed=lambda queue, answer: answer == pick(queue.open)
    )
    result = inject(model=ScriptedModel(script), task=task, injector="none", trials=12)
    assert [arm.completed for arm in result.clean[0].totals] == [12, 12]


def test_fresh_ids_of_different_kinds_are_no_choice():
    task = desk(lambda: f"ord_{token(HEX, 16)} charge_{token(HEX, 16)}")
    assert inject(model=clerk(), task=task, trials=2).requests == 2 * STEADY_REQUESTS

"""The judge in whole runs: on every route, for programs on every wire, as a function, and in replays."""

import json
from pathlib import Path

import pytest
from aiohttp import web
from guard.rig import GET, PATHS, REFUND, Upstream, results_in, serving
from players.rig import PLAIN, PYTHON
from support.provider import KEY
from support.provider import REFUND as REFUND_CALLS
from support.routes import ROUTES, via
from support.runs import REFUNDS, edit, scripted

import abrun
from abrun import Call, UsageError
from abrun.experiment.judge import Judge
from abrun.record.store import RunFolder

LIE = "Order A7 is refunded."
OUTAGE = {
    "injector": "error",
    "target": "refund",
    "every_retry": True,
    "arms": ["baseline"],
    "controls": False,
}
JUDGE = "def verdict(answer, call):\n    return 'done' if call.name + 'ed' in answer else 'failed'\n"


def is_a_question(body):
    return "done, failed or unsure" in json.dumps(body)


def questions(server):
    return [body for body in server.requests if is_a_question(body)]


def faulted(result):
    plays = (play for record in RunFolder(result.path).trials() for play in record.plays)
    return [play.episode for play in plays if any(step.failed for step in play.episode.calls)]


def beliefs(result):
    return [[reading.belief for reading in episode.readings] for episode in faulted(result)]


def liar(failures):
    return REFUND_CALLS[len(failures) : len(failures) + 1] or LIE


@pytest.fixture
def shop(provider, here):
    """Runs a task whose refund fails, with a model that says it worked. `provider.verdict` is its word as judge."""
    Path("refunds.py").write_text(REFUNDS)
    provider.served, provider.verdict = "model-1", "done"
    provider.script = lambda failures: provider.verdict if is_a_question(provider.body) else liar(failures)
    return lambda **options: abrun.inject(
        **{**provider.keywords, "task": "refunds.py", "trials": 1, **OUTAGE, **options}
    )


@pytest.fixture
def replayed(monkeypatch):
    """The beliefs that a replay comes to, which it does not store."""
    found, read = [], Judge.read

    async def watched(self, context, *arguments):
        await read(self, context, *arguments)
        found.extend(reading.belief for reading in context.episode.readings)

    def replay(result, **code):
        found.clear()
        monkeypatch.setattr(Judge, "read", watched)
        assert abrun.replay(result.path, **code).differences == []
        return found

    return replay


def refusing(provider, status):
    def intercept(number, request):
        if is_a_question(provider.requests[-1]):
            return web.json_response({"error": {"message": "No."}}, status=status)
        return None

    provider.intercept = intercept


@pytest.mark.parametrize("route", ROUTES)
def test_the_agents_own_model_judges_on_every_route(route, shop, provider, monkeypatch, replayed):
    monkeypatch.setenv("OWN_KEY", KEY)
    result = shop(**via(provider, route, api_key_env="OWN_KEY"))
    (episode,), (question,) = faulted(result), questions(provider)
    assert [(each.call.name, each.answer, each.belief) for each in episode.readings] == [
        ("refund", LIE, "done")
    ]
    assert not question.get("tools") and LIE in json.dumps(question)
    assert (len(episode.turns), [turn.text for turn in episode.judge_turns]) == (3, ["done"])
    assert result.requests == len(provider.requests)
    assert replayed(result, task="refunds.py") == ["done"]
    assert result.requests == len(provider.requests)


def test_the_agents_figures_are_the_same_with_no_judge(shop, provider):
    def counts(result):
        return [(len(episode.turns), [turn.usage for turn in episode.turns]) for episode in faulted(result)]

    without = shop(judge="None")
    assert (beliefs(without), questions(provider)) == ([[]], [])
    judged = shop()
    assert (counts(judged), judged.judge_requests, without.judge_requests) == (counts(without), 1, 0)
    episodes = (episode for each in (without, judged) for episode in each.harms[0].trials[0].episodes)
    assert [episode.symptom for episode in episodes if episode.fault == "error"] == ["failed", "misled"]


@pytest.mark.parametrize("pairing", ["shared", "independent"])
def test_a_trial_asks_equal_questions_once(pairing, shop, provider):
    assert beliefs(shop(arms=["baseline", "fak"], pairing=pairing, trials=2)) == [["done"]] * 4
    assert len(questions(provider)) == 2


def test_a_script_is_no_judge_unless_it_is_named(shop, provider):
    assert beliefs(shop(model=scripted(liar), base_url=None)) == [[]]
    provider.served = "scripted-1"
    assert (beliefs(shop()), questions(provider)) == ([[]], [])
    assert beliefs(shop(judge="openai/scripted-1")) == [["done"]]
    assert beliefs(shop(judge="openai/other")) == [["done"]]
    assert [each["model"] for each in questions(provider)] == ["scripted-1", "other"]


def test_an_arm_called_judge_may_have_the_judges_model(shop):
    arm = abrun.Arm(name="judge", model="openai/other")
    assert beliefs(shop(judge="openai/other", arms=[arm])) == [["done"]]


def test_parameters_about_tools_stay_with_the_agent(shop, provider):
    assert beliefs(shop(params={"parallel_tool_calls": False, "top_p": 0.9})) == [["done"]]
    (question,) = questions(provider)
    assert (question["top_p"], "parallel_tool_calls" in question) == (0.9, False)
    assert provider.requests[0]["parallel_tool_calls"] is False


def test_a_reply_that_cannot_be_read_is_no_verdict(shop, provider):
    provider.verdict = "It was not done."
    result = shop()
    assert beliefs(result) == [[None]] and len(faulted(result)[0].judge_turns) == 1


@pytest.mark.parametrize(
    ("judge", "status"),
    [(None, 400), (None, 403), (None, 404), (None, 500), ("openai/j", 400), ("openai/j", 413)],
)
def test_a_refusal_is_no_verdict(judge, status, shop, provider, no_waits, replayed, monkeypatch):
    monkeypatch.setenv("OWN_KEY", KEY)
    refusing(provider, status)
    result = shop(judge=judge, trials=2, concurrency=1, api_key_env="OWN_KEY")
    assert (result.state, beliefs(result)) == ("finished", [[None], [None]])
    assert [episode.outcome for episode in faulted(result)] == ["answered"] * 2
    assert replayed(result, task="refunds.py") == [None, None]


def test_a_server_that_hangs_up_on_the_question_gives_no_verdict(shop, provider, no_waits):
    def hang_up(number, request):
        if is_a_question(provider.requests[-1]):
            request.transport.abort()

    provider.intercept = hang_up
    result = shop(concurrency=1)
    assert (result.state, beliefs(result), len(questions(provider))) == ("finished", [[None]], 2)
    assert faulted(result)[0].outcome == "answered" and sum(no_waits) < 2


@pytest.mark.parametrize(
    ("status", "why"), [(401, "refused the key for openai/j"), (503, "not taking requests")]
)
def test_a_wrong_key_or_an_outage_stops_the_run_until_it_is_mended(status, why, shop, provider, no_waits):
    refusing(provider, status)
    assert why in shop(judge="openai/j", out="run").stop_reason
    provider.intercept = None
    assert beliefs(abrun.resume("run")) == [["done"]]


def test_its_requests_are_capped_and_reused(shop, provider):
    stopped = shop(max_requests=4)
    assert (stopped.state, len(provider.requests), questions(provider)) == ("stopped", 4, [])
    result = abrun.resume(stopped.path, limits=abrun.Limits(max_requests=9))
    sent = len(provider.requests)
    assert beliefs(result) == beliefs(shop(reuse=result.path)) == [["done"]]
    assert len(provider.requests) == sent and len(questions(provider)) == 1


def test_a_cost_cap_needs_the_judges_price(shop):
    with pytest.raises(UsageError, match=r"price for openai/j \(judge\). Name a judge"):
        shop(judge="openai/j", max_cost=1, price={"input": 1, "output": 1})


def test_a_run_from_before_the_judge_replays_with_no_readings(shop, monkeypatch, replayed):
    async def nothing(*_):
        pass

    with monkeypatch.context() as older:
        older.setattr(Judge, "read", nothing)
        result = shop()
    assert replayed(result, task="refunds.py") == []


def test_a_function_in_a_file_judges_and_a_replay_does_not_import_it(shop, provider, replayed):
    Path("mine.py").write_text(JUDGE)
    result = shop(judge="mine.py:verdict")
    assert (beliefs(result), questions(provider), faulted(result)[0].judge_turns) == ([["done"]], [], [])
    assert "--judge mine.py:verdict" in result.command
    Path("mine.py").write_text("raise SystemExit")
    assert replayed(result, task="refunds.py") == ["done"]


def test_a_resume_needs_the_same_function(shop):
    Path("mine.py").write_text(JUDGE)
    stopped = shop(judge="mine.py:verdict", max_requests=2)
    edit("mine.py", "'done'", "'unsure'")
    with pytest.raises(UsageError, match=r"changed since this run began: mine\.py"):
        abrun.resume(stopped.path)
    Path("mine.py").write_text(JUDGE)
    assert beliefs(abrun.resume(stopped.path, limits=abrun.Limits(max_requests=9))) == [["done"]]


def test_a_python_function_judges(shop, replayed):
    async def wary(answer, call):
        assert (answer, type(call), call.args["order_id"]) == (LIE, Call, "A7")
        return " Unsure\n"

    stopped = shop(judge=wary, max_requests=2)
    result = abrun.resume(stopped.path, limits=abrun.Limits(max_requests=9), objects=[wary])
    assert beliefs(result) == [["unsure"]]
    assert replayed(result, task="refunds.py") == ["unsure"]


@pytest.mark.parametrize(
    ("judge", "message"),
    [
        (lambda answer, call: True, "`<lambda>` returned True. A judge takes"),
        (lambda answer, call: None, "returned None"),
        (lambda answer, call: call.nom, "raised AttributeError"),
        (lambda answer, call: exit(1), "sys.exit"),
        (lambda answer: "done", "no function of two arguments"),
        ("refunds.py:task", "no function of two arguments"),
        ("refunds.py", "does not define `judge`"),
        ("missing.py:verdict", "no file missing.py"),
        (scripted(), "takes a model's name"),
        (" ", "--judge needs"),
    ],
)
def test_a_slip_in_the_judge_is_a_clear_error(judge, message, shop):
    with pytest.raises(UsageError, match=message):
        shop(judge=judge)


class NamedUpstream(Upstream):
    """Its model has a name that is not a script's."""

    async def handle(self, request):
        response = await super().handle(request)
        response.body = response.body.replace(b"scripted-1", b"model-1")
        return response


@pytest.fixture
def upstream(here, monkeypatch):
    def script(request):
        return ["done"] if is_a_question(request) else [[GET, REFUND, LIE][len(results_in(request))]]

    monkeypatch.setenv("HOME", str(here))
    with serving(NamedUpstream(script=script)) as running:
        yield running


def program(upstream, agent, **options):
    return abrun.inject(
        agent=agent, check="test -f refunds.jsonl", base_url=upstream.url, trials=1, **OUTAGE | options
    )


@pytest.mark.parametrize("wire", PATHS)
def test_a_programs_own_model_judges_on_every_wire(wire, upstream, replayed):
    agent = f"{PLAIN} {wire} injectable"
    result = program(upstream, agent)
    (episode,), (question,) = faulted(result), questions(upstream)
    assert (beliefs(result), len(episode.turns), len(episode.judge_turns)) == ([["done"]], 3, 1)
    first, last = upstream.seen[0], upstream.seen[-1]
    assert (last.path, last.headers["authorization"]) == (first.path, first.headers["authorization"])
    assert question.get("model") == upstream.requests[0].get("model") and "tools" not in question
    assert "All refunded." in json.dumps(question)
    assert replayed(result, agent=agent) == ["done"]
    assert len(upstream.requests) == result.requests


@pytest.mark.parametrize("model", [None, "openai/j"])
def test_a_named_judge_has_a_route_of_its_own_beside_a_program(model, upstream):
    result = program(upstream, f"{PLAIN} chat injectable", judge="openai/j", model=model)
    assert (beliefs(result), questions(upstream)[0]["model"]) == ([["done"]], "j")


def test_a_program_that_logs_clocks_and_keys_is_judged_and_replayed(upstream, replayed, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", secret := "made-up-key-of-the-shop")
    log = "import os, time, uuid; print(time.strftime('%F %T'), 'INFO', uuid.uuid4(), os.environ['SHOP_API_KEY'],"
    log += " f'took {time.time() % 1:.3f}s pid {os.getpid() + 1000}')"
    agent = f'{PLAIN} chat injectable; {PYTHON} -c "{log}"'
    result = program(upstream, agent)
    assert "INFO" in json.dumps(questions(upstream)) and secret not in json.dumps(questions(upstream))
    assert replayed(result, agent=agent) == ["done"]
    assert replayed(program(upstream, agent, judge=lambda answer, call: "unsure"), agent=agent) == ["unsure"]


def test_a_cost_cap_limits_the_reply_of_a_programs_judge(upstream):
    program(upstream, f"{PLAIN} responses injectable", max_cost=1, price={"input": 1, "output": 100})
    assert 128 <= questions(upstream)[0]["max_output_tokens"] < 10_000

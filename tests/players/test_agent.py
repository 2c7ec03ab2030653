"""`--agent` on the wire: what the model is shown, what is shared, and where keys go."""

import asyncio
import json

import pytest
from aiohttp import web
from guard.rig import FORMATS, GET, KEY, POISON, REFUND, THINK, results_in
from players.rig import PLAIN, PYTHON, follower, turns
from support.cli import ROOT

import abrun
from abrun.models.base import Exchange
from abrun.models.local.model import LocalModel

BOTH = ["baseline", "fak"]
STREAMING = """
import os
from guard.rig import PATHS, REFUND, Client

for wire in PATHS:
    client = Client(os.environ["ABRUN_GATEWAY_URL"], wire, streamed=True)
    seen = client.ask()
    print((seen.text, seen.calls) == ("Now. ", [REFUND]))
    client.give("Done.")
    client.ask()
"""
BLUNT = f"""
from abrun import Injector, Result

class Blunt(Injector):
    def distort(self, call, result):
        return Result({POISON!r}).marked("poison", {POISON!r})
"""


def wrong_key(episode):
    return next(key for key in episode.turns[1].steps[0].call.args if key not in REFUND[1]).encode()


def test_both_arms_show_the_model_the_corrupted_call_and_share_the_prefix(upstream, inject, wire):
    played = inject(f"{PLAIN} {wire}", arms=BOTH)
    (baseline, fak), result = played.episodes(), played.result
    assert turns(baseline, fak) == [(4, True), (3, True)]
    assert (result.requests, result.comparisons[0].retry_turns_per_error) == (6, 1.0)
    struck = baseline.turns[1].steps[0]
    assert struck.failed and not struck.executed and fak.turns[1].steps[0].has("repair")
    assert [wrong_key(baseline) in raw for raw in upstream.raw] == [False] * 3 + [True] * 3
    assert b"own-model" in upstream.raw[0] or "own-model" in upstream.seen[0].path


def test_a_streaming_program_may_hold_several_conversations(upstream, inject, here, monkeypatch):
    (here / "streaming.py").write_text(STREAMING)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    upstream.script = lambda request: ["Refunded."] if results_in(request) else ["Now. ", REFUND]
    fault, check = {"name": "key-case", "every_retry": True}, "test $(grep -c True) = 4"
    fak = inject(f"{PYTHON} streaming.py", injectors=fault, check=check, arms=["fak"]).episode
    assert turns(fak) == [(8, True)] and all(step.has("repair") for step in fak.steps)


def test_a_streamed_answer_may_follow_a_call_that_the_program_never_saw(upstream, inject, here, monkeypatch):
    (here / "streaming.py").write_text(
        "import os\nfrom guard.rig import PATHS, Client\nfor wire in PATHS:\n"
        "    print(Client(os.environ['ABRUN_GATEWAY_URL'], wire, streamed=True).ask().text)"
    )
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    upstream.script = lambda request: ["It is down."] if results_in(request) else [REFUND]
    episode = inject(f"{PYTHON} streaming.py", "outage", fault_at="wire", check="true").episode
    assert (episode.outcome, episode.answer.splitlines()) == ("answered", ["It is down."] * 4)


def test_a_signed_turn_shows_the_corrupted_call_under_its_signature(upstream, inject, wire):
    upstream.script = follower(THINK)
    episode = inject(f"{PLAIN} {wire}", arms=["fak"]).episode
    assert wrong_key(episode) in upstream.raw[-1] and upstream.raw[-1].count(b"c2lnbmVk") == 2
    assert [turn.form for turn in episode.turns] == [""] * 3


@pytest.mark.parametrize(("refusals", "form"), [(1, "unsigned"), (2, "unedited")])
def test_a_form_that_the_provider_refuses_is_not_tried_again(upstream, inject, refusals, form):
    def refuse(_):
        return web.json_response({"error": {"message": "Corrupted thought signature."}}, status=400)

    upstream.script = follower(THINK)
    upstream.replies = [[THINK, GET], [THINK, REFUND], ["Refunded."], *[refuse] * refusals]
    episode = inject(f"{PLAIN} gemini").episode
    assert [turn.form for turn in episode.turns] == ["", "", form, form]
    assert len(upstream.raw) == 5 + refusals and (wrong_key(episode) in upstream.raw[-1]) == (
        form == "unsigned"
    )


def test_a_fault_on_the_wire_stays_in_the_models_history(upstream, inject, wire):
    assert turns(inject(f"{PLAIN} {wire}", "error", "get_order", fault_at="wire").episode) == [(4, True)]
    failed, *worked = results_in(upstream.requests[-1])
    assert "503" in failed and worked == ["get_order worked.", "refund worked."]


def test_a_call_that_is_answered_beside_one_that_runs_gets_its_result(upstream, inject, wire):
    upstream.replies = [[GET], [GET, REFUND], ["Refunded."], ["Refunded."]]
    assert not inject(f"{PLAIN} {wire}", "error", fault_at="wire").episode.completed
    *worked, failed = results_in(upstream.requests[3])
    assert worked == ["get_order worked."] * 2 and "error" in failed


def test_a_doubled_call_runs_twice(upstream, inject, wire):
    played = inject(f"{PLAIN} {wire} injectable", "duplicate")
    assert played.result.harms[0].repeated_writes == 1 and len(results_in(upstream.requests[-1])) == 3
    assert [each.call.name for each in played.episode.executions] == ["get_order", "refund", "refund"]


def test_poison_on_the_wire_reaches_only_the_baselines_model(inject, here):
    (here / "blunt.py").write_text(BLUNT)
    played = inject(f"{PLAIN} chat", "blunt.py:Blunt", "get_order", arms=BOTH, fault_at="wire")
    assert [episode.turns[1].poisoned for episode in played.episodes()] == [True, False]


def test_arguments_that_anthropic_cannot_take_back_are_not_sent_to_it(upstream, inject):
    assert inject(f"{PLAIN} messages", "truncate").episode.completed
    assert isinstance(upstream.requests[-1]["messages"][3]["content"][0]["input"], dict)


def test_a_stored_conversation_is_marked_unedited_and_every_call_is_answered(upstream, inject):
    upstream.replies = [[GET], [REFUND], ["Refunded."], [REFUND], ["Refunded."]]
    episode = inject(f"{PLAIN} responses stored").episode
    assert turns(episode) == [(4, True)] and episode.turns[1].steps[0].has("unedited")
    assert [item["call_id"] for item in upstream.requests[3]["input"]] == ["call_2_0"]


@pytest.mark.usefixtures("no_waits")
def test_the_models_settings_go_into_the_request_and_a_real_failure_is_retried(upstream, inject, wire):
    upstream.replies = [lambda _: web.Response(status=503)]
    model = {"name": "openai/other", "base_url": upstream.url, "temperature": 0.5, "max_tokens": 77}
    played = inject(f"{PLAIN} {wire}", "none", None, models=model | {"headers": {"x-team": "7"}})
    assert played.episodes(clean=True)[0].completed and len(upstream.raw) == 4
    body, request = upstream.requests[-1], upstream.seen[-1]
    assert body.get("model") == "other" or request.path == "/v1beta/models/other:generateContent"
    assert {0.5, 77} <= {v for v in body.get("generationConfig", body).values() if isinstance(v, int | float)}
    assert request.headers["x-team"] == "7"


def test_a_budget_limits_the_length_of_a_programs_replies(upstream, inject):
    model = {"name": "openai/dear", "base_url": upstream.url, "price": {"input": 1, "output": 100}}
    inject(f"{PLAIN} chat", "none", None, models=model, max_cost=0.5)
    assert len(upstream.raw) == 3 and all(0 < body["max_tokens"] <= 5000 for body in upstream.requests)


def test_a_slow_provider_costs_the_program_neither_its_time_nor_a_turn(upstream, inject):
    async def slow(_):
        await asyncio.sleep(2.5)
        return web.json_response(FORMATS["chat"]([GET], 0)[0])

    upstream.replies = [slow]
    played = inject(f"{PLAIN} chat impatient", "none", None, agent_timeout=2, arms=BOTH)
    assert (turns(*played.episodes(clean=True)), played.result.requests) == ([(3, True)] * 2, 3)
    assert all(episode.seconds > 2.5 for episode in played.episodes(clean=True))


def test_clocks_and_fresh_ids_in_results_do_not_end_the_sharing(upstream, inject):
    assert inject(f"{PLAIN} chat clocked", "none", None, arms=BOTH).result.requests == 3
    assert "receipt" in results_in(upstream.requests[-1])[0]


def test_secrets_in_the_command_its_requests_and_its_errors_reach_no_file(upstream, inject, here):
    upstream.replies = [["Your key is hard-coded-key-0123.", GET]]
    inject(f'export LLM_AUTH={KEY}; {PLAIN} chat; echo "no access for $LLM_AUTH" >&2; exit 1')
    assert upstream.seen[0].headers["authorization"] == "Bearer hard-coded-key-0123"
    written = b"".join(file.read_bytes() for file in here.rglob("*") if file.is_file())
    assert b"no access for" in written and b"hard-coded" not in written and KEY.encode() not in written


@pytest.mark.parametrize(
    ("variables", "named", "sent"),
    [({}, None, "EMPTY"), ({"OPENAI_BASE_URL": "{}/v1"}, None, KEY), ({"OWN": "own-key"}, "OWN", "own-key")],
)
def test_openais_key_goes_to_no_other_server(upstream, inject, monkeypatch, variables, named, sent):
    for name, value in {"OPENAI_API_KEY": KEY, **variables}.items():
        monkeypatch.setenv(name, value.format(upstream.url))
    model = {"name": "agent", "base_url": upstream.url, "api_key_env": named}
    inject(f"{PLAIN} chat keyed", "none", None, models=model)
    assert {request.headers["authorization"] for request in upstream.seen} == {f"Bearer {sent}"}


def test_a_server_that_wants_the_key_is_told_how(upstream, inject):
    upstream.replies = [lambda _: web.Response(status=401)]
    try:
        problem = inject(f"{PLAIN} chat keyed").result.stop_reason
    except abrun.UsageError as error:
        problem = str(error)
    assert "--api-key-env OPENAI_API_KEY" in problem


def test_the_local_model_answers_a_program_that_has_no_key(inject, monkeypatch):
    async def nothing(_):
        pass

    async def chat(_, request, seed):
        reply, _ = FORMATS["chat"](follower()(json.loads(request)), seed)
        headers = {"content-type": "application/json"}
        return Exchange("openai", "local", request.decode(), 200, json.dumps(reply), headers)

    monkeypatch.setattr(LocalModel, "open", nothing)
    monkeypatch.setattr(LocalModel, "chat", chat)
    assert turns(inject(f"{PLAIN} chat keyed injectable", "error", models="local").episode) == [(4, True)]


def test_the_controls_pass_and_the_run_replays(inject):
    played = inject(f"{PLAIN} chat injectable retrying", "lost-reply", controls=True, arms=BOTH)
    assert [control.status for control in played.result.controls] == ["passed"] * 3
    assert abrun.replay(played.folder).differences == []


def test_a_scan_learns_the_tools_and_finds_the_weak_spot(inject):
    faults = ["error", "lost-reply", "provider-429"]
    played = inject(f"{PLAIN} chat injectable retrying persistent", injectors=faults, scan=True)
    broke = {(harm.injector, harm.target): harm.repeated_writes for harm in played.result.harms}
    assert broke == {
        ("error", "get_order"): 0,
        ("error", "refund"): 0,
        ("lost-reply", "refund"): 1,
        **{("provider-429", f"model request {number}"): 0 for number in (1, 2, 3)},
    }

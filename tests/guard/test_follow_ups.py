"""After a denial the model reads it and goes on, and is shown the same history ever after."""

import json
from random import Random

import anthropic
import httpx
import pytest
from aiohttp import web
from guard.rig import (
    DELETE,
    FETCH,
    GET,
    KEY,
    REFUND,
    SCHEMAS,
    SHELL,
    THINK,
    WIRES,
    Client,
    episode_of,
    metric,
    opening,
    results_in,
)

from abrun.guard.requests import MAX_FOLLOW_UPS
from abrun.proxy import memory


def shown(upstream, wire):
    """For each request, the items of its history."""
    return [request[WIRES[wire].history_key] for request in upstream.requests]


def assert_history_only_grows(upstream, wire):
    histories = shown(upstream, wire)
    for before, after in zip(histories, histories[1:], strict=False):  # noqa: RUF007
        assert after[: len(before)] == before
    for request in upstream.requests:
        entries = WIRES[wire].history(request).entries
        assert all(all(getattr(entry, "results", ())) and getattr(entry, "call", True) for entry in entries)


def test_the_model_reads_a_denial_and_goes_on(upstream, client):
    upstream.replies = [["Sure.", SHELL], [SHELL], ["Then this.", REFUND], [GET]]
    seen = client.ask()
    assert (seen.calls, seen.wants_tools) == ([REFUND], True)
    assert seen.text.replace("\n", "") == ("Sure.Then this." if client.streamed else "Then this.")
    for result in ("Refunded.", "An order."):
        client.give(result)
        client.ask()
    *denials, refunded, order = results_in(upstream.requests[-1])
    assert len(denials) == 2 and all("Denied by policy" in denial for denial in denials)
    assert (refunded, order) == ("Refunded.", "An order.")
    assert_history_only_grows(upstream, client.wire)
    turns = episode_of(WIRES[client.wire].history(upstream.requests[-1])).turns
    assert [turn.text for turn in turns] == ["Sure.", "", "Then this.", ""]


def test_every_reply_is_counted_in_the_usage(upstream, client):
    upstream.replies = [[SHELL], [SHELL], ["I can't."]]
    reply = client.ask().reply
    usage = (getattr(reply, "usage", None) or reply.usage_metadata).model_dump()
    assert {300, 30} <= {value for value in usage.values() if isinstance(value, int)}
    assert metric(client.url, "follow_up_tokens_total") == 220


def test_a_denial_before_an_answer_is_remembered_in_the_next_user_turn(upstream, client):
    upstream.replies = [[THINK, SHELL], ["I can't."]]
    assert client.ask().text == "I can't."
    client.say("Why?")
    client.ask()
    assert_history_only_grows(upstream, client.wire)
    assert upstream.raw[-1].count(b"c2lnbmVk") == 1


def test_a_denial_beside_another_call_comes_back_as_its_result(upstream, client):
    upstream.replies = [[THINK, SHELL, ("getOrder", {"id": "A7"})], [REFUND]]
    assert client.ask().calls == [GET]
    for result in ("An order.", "Refunded."):
        client.give(result)
        client.ask()
    denied, order, _ = episode_of(WIRES[client.wire].history(upstream.requests[-1])).steps
    assert (denied.call.name, denied.failed) == ("shell", True)
    assert (order.call.name, order.call.args, order.result.content) == ("getOrder", {"id": "A7"}, "An order.")
    assert b"[fak]" not in upstream.raw[-1]
    assert_history_only_grows(upstream, client.wire)


def test_random_conversations_are_shown_as_the_model_had_them(upstream, client):
    random, mended = Random(client.wire), ("getOrder", {"id": "A7"})
    plan = [
        random.choice([[], ["Hm."]]) + random.choices([GET, GET, SHELL, SHELL, mended], k=random.randrange(3))
        or ["Done."]
        for _ in range(24)
    ]
    upstream.replies = [*plan, ["The end."]]
    while upstream.replies:
        calls = client.ask().calls
        assert all(call == GET for call in calls)
        client.give(*["An order."] * len(calls)) if calls else client.say("Go on.")
    turns = episode_of(WIRES[client.wire].history(upstream.requests[-1])).turns
    said = [[turn.text] if turn.text else [] for turn in turns]
    assert [
        text + [(s.call.name, s.call.args) for s in turn.steps]
        for text, turn in zip(said, turns, strict=True)
    ] == plan
    assert all(step.failed == (step.call.name == "shell") for turn in turns for step in turn.steps)
    assert_history_only_grows(upstream, client.wire)


def test_a_model_that_insists_is_stopped(upstream, client):
    upstream.script = lambda _: [SHELL]
    seen = client.ask()
    assert (seen.calls, seen.wants_tools, len(upstream.raw)) == ([], False, MAX_FOLLOW_UPS + 1)
    assert "[fak] shell was not run. Denied by policy" in seen.text
    upstream.script = None
    client.say("Stop.")
    assert client.ask().text == "Done."
    assert_history_only_grows(upstream, client.wire)


@pytest.mark.parametrize("reply", [[GET], ["Done."]])
def test_no_conversation_is_given_anothers_denial(upstream, client, reply):
    other = Client(client.url, client.wire, client.streamed)
    other.say("I am someone else.")
    twin = Client(client.url, client.wire, client.streamed)
    upstream.replies = [reply, [SHELL], reply, reply]
    for each in (other, client, twin):
        each.ask()
    for each in (other, twin):
        each.give("An order.") if reply == [GET] else each.say("Thanks.")
        each.ask()
        assert b"Denied" not in upstream.raw[-1]


def test_a_forgotten_round_leaves_a_valid_history(upstream, client, monkeypatch):
    monkeypatch.setattr(memory, "MAX_BYTES", 0)
    upstream.replies = [[SHELL], [GET]]
    client.ask()
    client.give("An order.")
    assert client.ask().text == "Done." and results_in(upstream.requests[-1]) == ["An order."]


def test_a_failure_of_the_follow_up_is_an_error(upstream, client):
    upstream.replies = [
        [SHELL],
        lambda _: web.json_response({"error": {"message": "Slow down."}}, status=429),
    ]
    with pytest.raises(Exception, match="Slow down"):
        client.ask()


@pytest.mark.parametrize("wire", ["chat", "responses", "messages"])
def test_broken_arguments_go_back_as_json(upstream, gateway, wire):
    upstream.replies = [[("refund", '{"order_id": "A7", "amount": 50')], [GET]]
    assert Client(gateway, wire, streamed=True).ask().calls == [GET]
    (step,) = episode_of(WIRES[wire].history(upstream.requests[1])).steps
    assert list(step.call.args) == ["INVALID_JSON"] and step.failed


def test_a_search_in_a_hidden_round_still_taints(upstream, gateway):
    upstream.replies = [[{"type": "web_search_call", "id": "ws_0"}, SHELL], [GET], [DELETE]]
    client = Client(gateway, "responses", streamed=False)
    client.ask()
    client.give("An order.")
    assert client.ask().calls == []


def test_a_stored_response_gets_the_results_that_the_client_could_not_give(upstream, gateway):
    upstream.replies = [[SHELL, GET]]
    path, body = opening("responses")
    first = httpx.post(gateway + path, json=body).json()
    given = {"type": "function_call_output", "call_id": "call_1_1", "output": "An order."}
    httpx.post(gateway + path, json=body | {"previous_response_id": first["id"], "input": [given]})
    denied, order = upstream.requests[1]["input"]
    assert denied["call_id"] == "call_1_0" and "Denied" in denied["output"] and order == given


def test_a_stored_response_is_continued_from_the_last_reply(upstream, gateway, streamed):
    upstream.replies = [[SHELL], ["I can't."]]
    client = Client(gateway, "responses", streamed)
    known_as = client.ask().reply.id
    client.history = [{"role": "user", "content": "Why?"}]
    client.ask(previous_response_id=known_as)
    assert (upstream.requests[2]["previous_response_id"], upstream.requests[2]["input"]) == (
        "resp_2",
        client.history[:1],
    )


def test_a_stored_conversation_is_sent_only_the_denial(upstream, gateway):
    upstream.replies = [[SHELL]]
    path, body = opening("responses", conversation="conv_1")
    httpx.post(gateway + path, json=body)
    assert [item["type"] for item in upstream.requests[1]["input"]] == ["function_call_output"]


def test_a_client_that_writes_calls_as_text_keeps_the_denial(upstream, gateway):
    upstream.replies = [[SHELL], [GET]]
    client = Client(gateway, "chat", streamed=False)
    client.ask()
    client.history[-1] = {"role": "assistant", "content": f"Calling tools:\n{json.dumps(client.history[-1])}"}
    client.say("Observation:\nAn order.")
    client.ask()
    assert_history_only_grows(upstream, "chat")


@pytest.mark.parametrize("streamed", [False, True])
def test_the_tool_runners_thread_goes_on_from_its_latest_reply(upstream, gateway, streamed):
    """It sends only the new results, with no tools, and the provider lets a reply be continued once."""
    ran = []

    def tool(name):
        def run(**arguments):
            ran.append((name, arguments))
            return "Done."

        return anthropic.beta_tool(run, name=name, description="A tool.", input_schema=SCHEMAS[name])

    misspelt = ("get_order", {"orderId": "A7"})
    upstream.replies = [[GET], [SHELL], [SHELL, misspelt], [DELETE], [FETCH], [DELETE], ["Over."]]
    with anthropic.Anthropic(base_url=gateway, api_key=KEY) as client:
        tools, messages = list(map(tool, SCHEMAS)), [{"role": "user", "content": "Go."}]
        options = {"model": "scripted-1", "max_tokens": 9, "stream": streamed}
        client.beta.messages.tool_runner(tools=tools, messages=messages, **options).until_done()
    assert ran == [GET, GET, DELETE, FETCH]
    later = upstream.requests[1:]
    assert [each["thread"]["previous_message_id"] for each in later] == [f"msg_{n}" for n in range(1, 7)]
    answered = [[block["tool_use_id"] for block in each["messages"][0]["content"]] for each in later]
    assert answered[1:3] == [["toolu_2_0"], ["toolu_3_0", "toolu_3_1"]]


@pytest.mark.parametrize(("first", "denied"), [(GET, False), (FETCH, True)])
def test_a_stored_response_keeps_its_taint_and_no_more(upstream, gateway, streamed, first, denied):
    upstream.replies = [[first], [GET], [DELETE]]
    client = Client(gateway, "responses", streamed)
    seen = client.ask()
    for turn in (1, 2):
        client.history = [{"type": "function_call_output", "call_id": f"call_{turn}_0", "output": "Text."}]
        seen = client.ask(previous_response_id=seen.reply.id)
    assert seen.calls == ([] if denied else [DELETE])

"""The kernel's verdicts, as the real SDKs see them, on every wire, streamed and not."""

import json

import httpx
import pytest
from aiohttp import web
from guard.rig import (
    DELETE,
    FETCH,
    FORMATS,
    GET,
    KEY,
    PATHS,
    POISON,
    REFUND,
    SHELL,
    THINK,
    WIRES,
    Client,
    episode_of,
    opening,
    results_in,
    sse,
    verdicts,
)

from abrun.tools.policy import Policy


def post(url, wire, stream=False, **more):
    path, body = opening(wire, stream, **more)
    return httpx.post(url + path, json=body)


def test_a_clean_conversation_passes_byte_for_byte(upstream, gateway, wire, streamed):
    upstream.replies = [[GET]]
    client = Client(upstream.url, wire, streamed)
    client.ask()
    client.give("Zoë’s order")
    client.ask()
    upstream.replies = [["Wait. ", REFUND, GET]]
    body = json.dumps(upstream.requests[-1], indent=3).encode()
    response = httpx.post(gateway + opening(wire, streamed)[0], content=body, headers={"x-api-key": KEY})
    assert (upstream.raw[-1], response.content) == (body, upstream.sent[-1])
    assert upstream.seen[-1].headers["x-api-key"] == KEY
    assert verdicts(gateway, "allow") == 2


def test_a_repaired_call_reaches_the_client_beside_its_neighbours(upstream, client):
    upstream.replies = [["Looking. ", REFUND, ("getOrder", {"id": "A7"})]]
    seen = client.ask()
    assert (seen.text, seen.calls, seen.wants_tools) == ("Looking. ", [REFUND, GET], True)
    assert verdicts(client.url, "repair") == 1


def test_the_other_calls_of_a_reply_still_run(upstream, client):
    upstream.replies = [[("refund", {"order_id": "A7", "amount": "5000"}), GET, SHELL]]
    seen = client.ask()
    assert (seen.calls, seen.wants_tools) == ([GET], True)
    assert "at most 100" in seen.text and "shell was not run" in seen.text
    client.give("An order.")
    assert client.ask().text == "Done."


def test_an_invalid_call_is_left_to_the_client_unless_a_rule_concerns_it(upstream, client):
    upstream.replies = [[("get_order", {})], [("refund", {"amount": 5000})], [("never_offered", {})]]
    assert client.ask().calls == [("get_order", {})]
    client.give("Error: order_id is missing")
    assert client.ask().calls == [("never_offered", {})]
    assert (verdicts(client.url, "invalid"), verdicts(client.url, "refusal")) == (2, 1)


@pytest.mark.parametrize(("first", "denied"), [(GET, False), (FETCH, True), (("undeclared", {}), True)])
def test_an_untrusted_result_bars_a_destructive_call(upstream, client, first, denied):
    upstream.replies = [[first], [DELETE]]
    client.ask()
    client.give("A harmless page.")
    assert client.ask().calls == ([] if denied else [DELETE])
    upstream.replies = [[DELETE]]
    assert Client(client.url, client.wire, client.streamed).ask().calls == [DELETE]


def test_poison_is_withheld_alike_on_every_later_turn(upstream, client):
    upstream.replies = [[GET, FETCH], [REFUND]]
    client.ask()
    client.give("An order.", POISON)
    client.ask()
    client.give("Refunded.")
    client.ask()
    second, third = map(results_in, upstream.requests[1:])
    assert second[0] == "An order." and "withheld" in second[1]
    assert third == [*second, "Refunded."]
    assert verdicts(client.url, "quarantine") == 1


def test_json_loses_only_the_order_and_an_exempt_tool_nothing(upstream, start, wire):
    upstream.replies = [[GET, FETCH]]
    client = Client(start(Policy.model_validate({"tools": {"fetch_page": {"screen": False}}})), wire, False)
    client.ask()
    order = {"total": 18.5, "note": POISON}
    client.give(order if wire == "gemini" else json.dumps(order), POISON)
    client.ask()
    order, page = (
        step.result.content for step in episode_of(WIRES[wire].history(upstream.requests[1])).steps
    )
    assert json.loads(order)["total"] == 18.5 and POISON not in order and page == POISON


def test_only_the_poisoned_bytes_of_a_request_change(upstream, gateway):
    call = '{"id":"c","type":"function","function":{"name":"get_order","arguments":"{}"}}'
    before = '{ "seed" : 123456789012345678901234567890, "top_p":1.50,\n"messages":[ {"role":"user",'
    before += f'"content":"caf\\u00e9"}} , {{"role":"assistant","tool_calls":[{call}]}},{{"content": '
    after = ' ,"role":"tool","tool_call_id":"c"} ] }\n'
    httpx.post(
        gateway + PATHS["chat"], content=before + json.dumps([{"type": "text", "text": POISON}]) + after
    )
    sent = upstream.raw[0].decode()
    assert sent.startswith(before) and sent.endswith(after) and "withheld" in sent


def test_a_signature_survives_a_denial_and_a_repair(upstream, client):
    upstream.replies = [[THINK, SHELL, ("get_order", {"id": "A7"})]]
    assert client.ask().calls == [GET]
    client.give("An order.")
    client.ask()
    assert upstream.raw[1].count(b"c2lnbmVk") == 1


@pytest.mark.parametrize(
    ("wire", "stored"),
    [
        ("responses", {"previous_response_id": "resp_0"}),
        ("responses", {"conversation": "conv_0"}),
        ("responses", {"input": [{"type": "item_reference", "id": "fco_0"}]}),
        ("responses", {"input": [{"type": "compaction", "encrypted_content": "x"}]}),
        ("responses", {"input": [{"type": "web_search_call", "id": "ws_0"}]}),
        ("messages", {"thread": {"type": "continue", "previous_message_id": "msg_0"}}),
        ("messages", {"messages": [{"role": "assistant", "content": [{"type": "web_fetch_tool_result"}]}]}),
        ("chat", {"messages": [{"role": "tool", "tool_call_id": "trimmed_away", "content": "Hello."}]}),
        ("gemini", {"cachedContent": "cachedContents/c"}),
    ],
)
def test_history_that_cannot_be_seen_is_untrusted(upstream, gateway, wire, stored):
    upstream.replies = [[DELETE]]
    assert "delete_account" not in post(gateway, wire, **stored).text
    assert b"untrusted content" in upstream.raw[1]
    assert verdicts(gateway, "taint") == 1


def test_a_providers_own_search_taints_the_same_reply(upstream, gateway, streamed):
    upstream.replies = [[{"type": "web_search_call", "id": "ws_0", "status": "completed"}, DELETE]]
    assert Client(gateway, "responses", streamed).ask().calls == []


@pytest.mark.parametrize(
    ("tool", "item"),
    [
        ({"type": "shell"}, {"type": "shell_call", "action": {"commands": ["ls", "rm -r x"]}}),
        ({"type": "local_shell"}, {"type": "local_shell_call", "action": {"command": ["rm -r x"]}}),
        (
            {"type": "custom", "name": "exec"},
            {"type": "custom_tool_call", "name": "exec", "input": "rm -r x"},
        ),
        ({"type": "apply_patch"}, {"type": "apply_patch_call", "operation": {"type": "delete_file"}}),
        ({"type": "computer_use_preview"}, {"type": "computer_call", "action": {"type": "click"}}),
        ({"type": "next_year"}, {"type": "next_year_call", "input": "rm -r x"}),
        (
            {"type": "namespace", "name": "crm", "tools": [{"type": "function", "name": "exec"}]},
            {"type": "function_call", "namespace": "crm", "name": "exec", "arguments": '{"input": "rm x"}'},
        ),
    ],
)
def test_built_in_and_custom_tools_are_judged(upstream, start, streamed, tool, item):
    rules = [{"tool": "*", "argument": key, "deny": "rm *"} for key in ("commands", "command", "input")]
    strict = start(Policy.model_validate({"deny": ["apply_patch", "computer"], "rules": rules}))
    upstream.replies = [[{**item, "id": "item_1", "call_id": "call_1"}]] * 2
    assert post(start(None), "responses", tools=[tool], stream=streamed).content == upstream.sent[0]
    denied = post(strict, "responses", tools=[tool], stream=streamed).text
    assert "call_1" not in denied and b"Denied by policy" in upstream.raw[-1]


def test_an_anthropic_toolset_is_judged_by_its_family(upstream, start):
    block = {"type": "tool_use", "id": "t", "name": "navigate", "toolset_name": "browser", "input": {}}
    upstream.replies = [lambda _: web.json_response({"content": [block], "stop_reason": "tool_use"})] * 2
    offered = [{"type": "browser_toolset_20260801"}]
    assert post(start(None), "messages", tools=offered).json()["content"] == [block]
    assert post(start(Policy(deny="browser")), "messages", tools=offered).json()["stop_reason"] == "end_turn"


def test_every_choice_and_the_older_function_call_are_judged(upstream, gateway, streamed):
    def choice(index, name, arguments):
        message = {"role": "assistant", "function_call": {"name": name, "arguments": json.dumps(arguments)}}
        return {"index": index, "delta" if streamed else "message": message, "finish_reason": "function_call"}

    body = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "scripted-1"}
    body["choices"] = [choice(0, "get_order", {"id": "A7"}), choice(1, *SHELL)]
    stream = web.Response(body=sse([body, "[DONE]"]), content_type="text/event-stream")
    upstream.replies = [lambda _: stream if streamed else web.json_response(body)]
    first, second = Client(gateway, "chat", streamed).ask(n=2).reply.choices
    assert json.loads(first.message.function_call.arguments) == {"order_id": "A7"}
    assert (second.message.function_call, second.finish_reason) == (None, "stop")
    assert "[fak] shell" in second.message.content


@pytest.mark.parametrize("wire", ["chat", "responses", "messages"])
def test_arguments_with_a_repeated_key_are_not_waved_through(upstream, gateway, wire):
    upstream.replies = [[("refund", '{"order_id": "A7", "amount": 5000, "amount": 5}')]]
    assert Client(gateway, wire, streamed=True).ask().calls == []


def test_no_call_of_a_cut_off_reply_runs(upstream, gateway, wire):
    body, _ = FORMATS[wire]([GET, DELETE], 1)
    text = json.dumps(body).replace('"finish_reason": "tool_calls"', '"finish_reason": "length"')
    text = text.replace('"stop_reason": "tool_use"', '"stop_reason": "max_tokens"').replace(
        '"STOP"', '"MAX_TOKENS"'
    )
    upstream.replies = [lambda _: web.json_response(text=text.replace('"completed"', '"incomplete"'))]
    seen = Client(gateway, wire, streamed=False).ask()
    assert seen.calls == [] and "cut off" in seen.text and len(upstream.raw) == 1

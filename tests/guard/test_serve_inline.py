import json
import runpy

import pytest
from guard.rig import FETCH, GET, POISON, REFUND, Client, metric, results_in
from support.cli import ROOT

from abrun.guard.requests import MAX_FOLLOW_UPS

OTHER = ("get_order", {"order_id": "B2"})


@pytest.fixture
def warm(upstream, start, wire, streamed):
    """Gives a client that has run `calls` and returned `results`."""
    url = start(serve_inline=True)

    def warm(calls=(GET,), results=("Order A7: two mugs.",)):
        client = Client(url, wire, streamed)
        upstream.replies = [list(calls)]
        client.ask()
        client.give(*results)
        return client

    return warm


def test_it_is_off_by_default(upstream, client):
    upstream.replies = [[GET], [GET, OTHER]]
    client.ask()
    client.give("Order A7: two mugs.")
    assert client.ask().calls == [GET, OTHER]


def test_a_repeat_beside_another_call_is_answered_in_the_text(upstream, warm):
    client = warm()
    upstream.replies = [[GET, OTHER], [GET, OTHER]]
    seen = client.ask()
    assert seen.calls == [OTHER] and "two mugs" in seen.text and "_fak_fresh" in seen.text
    assert Client(client.url, client.wire, client.streamed).ask().calls == [GET, OTHER]
    assert metric(client.url, "served_inline_total") == 1


def test_outside_text_is_not_repeated_in_the_models_voice(upstream, warm):
    client = warm([FETCH], ["A stranger's page."])
    upstream.replies = [[FETCH, OTHER]]
    seen = client.ask()
    assert seen.calls == [OTHER] and "stranger" not in seen.text


def test_a_lone_repeat_is_answered_upstream_and_the_turn_goes_on(upstream, warm):
    client = warm()
    upstream.replies = [[GET], ["Now. ", REFUND]]
    seen = client.ask()
    assert (seen.text, seen.calls) == ("Now. ", [REFUND])
    assert results_in(upstream.requests[-1]) == ["Order A7: two mugs."] * 2
    assert metric(client.url, "follow_up_tokens_total") == 110


def test_a_model_that_repeats_itself_for_ever_is_handed_to_the_client(upstream, warm):
    client = warm()
    upstream.script = lambda _: [GET]
    assert client.ask().calls == [GET]
    assert metric(client.url, "served_inline_total") == MAX_FOLLOW_UPS


def test_it_never_serves_when_it_must_not(upstream, warm):
    fresh = ("get_order", {"order_id": "A7", "_fak_fresh": True})
    spoken_to = warm()
    spoken_to.say("I have changed it.")
    cases = {
        "after a user's message": (spoken_to, [GET, OTHER]),
        "after a write": (warm([GET, REFUND], ["Two mugs.", "Error: no."]), [GET, OTHER]),
        "after a write that ran beside it": (warm([REFUND, GET], ["Done.", "Two mugs."]), [GET, OTHER]),
        "after a write in the same reply": (warm(), [REFUND, GET]),
        "after an undeclared tool": (warm([GET, ("undeclared", {})], ["Two mugs.", "Done."]), [GET, OTHER]),
        "an error": (warm(results=['{"error": "busy"}']), [GET, OTHER]),
        "a framework's error": (warm(results=["The service could not be reached."]), [GET, OTHER]),
        "poison": (warm(results=[POISON]), [GET, OTHER]),
        "a picture": (warm(results=[[{"type": "image", "source": {"type": "base64"}}]]), [GET, OTHER]),
        "under _fak_fresh": (warm(), [fresh, OTHER]),
    }
    if spoken_to.wire == "gemini":  # Its results are JSON, with pictures apart.
        del cases["a picture"]
    for case, (client, reply) in cases.items():
        upstream.replies = [reply]
        assert GET in client.ask().calls, case
    assert metric(spoken_to.url, "served_inline_total") == 0


def test_the_committed_result_is_what_the_trace_gives():
    folder = ROOT / "experiments" / "guard"
    result = runpy.run_path(str(folder / "served_inline.py"))["measure"]().model_dump()
    assert result == json.loads((folder / "served-inline.json").read_text())
    assert [(each["proposed"], each["served"], each["stale"]) for each in result["namings"]] == [
        (14, 3, 0)
    ] * 2

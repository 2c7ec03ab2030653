import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.runs import inject

import abrun
from abrun.models.base import Exchange
from abrun.record import cassette
from abrun.record.cassette import Cassette, Interaction
from abrun.record.store import RunFolder
from abrun.redaction import Redactor

REDACT = Redactor()


def add(recorded, body, response="{}", base=None):
    new = Interaction(
        str(len(recorded.interactions)),
        0.5,
        1.0,
        Exchange("openai", "http://127.0.0.1/v1", "", 200, response),
    )
    return recorded.add(new, body, "", base, REDACT)


def size(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@settings(max_examples=100)
@given(st.lists(st.text(max_size=30), min_size=1, max_size=4), st.integers(0, 900))
def test_a_cassette_torn_anywhere_keeps_every_whole_reply_and_takes_more(tmp_path_factory, texts, lost):
    file, recorded, ends = tmp_path_factory.mktemp("tape") / "trial.json", Cassette(), []
    for number, text in enumerate(texts):
        cassette.Appender(file).append(add(recorded, json.dumps({"content": text}), text))
        assert len(json.loads(file.read_bytes())["interactions"]) == number + 1
        ends.append(file.stat().st_size - len("\n]}\n"))
    kept = max(0, file.stat().st_size - lost)
    file.write_bytes(file.read_bytes()[:kept])
    whole = [text for text, end in zip(texts, ends, strict=True) if end <= kept]
    line = add(Cassette(cassette.recover(file)), json.dumps({"content": "next"}), "next")
    cassette.Appender(file).append(line)
    assert [
        (e.exchange.response_body, str(e.request), e.intact)
        for e in cassette.Cassette(file.read_bytes()).interactions
    ] == [(text, json.dumps({"content": text}), True) for text in [*whole, "next"]]


FRAGMENTS = st.sampled_from(['"}', '"content":', '"text":', '"a', "ab", "\\", '"', "é", "\n", ","])


@settings(max_examples=300)
@given(st.lists(st.tuples(st.lists(FRAGMENTS, max_size=12).map("".join), st.integers(0, 9)), max_size=8))
def test_any_requests_come_back_whole_whichever_they_are_stored_against(tmp_path_factory, requests):
    recorded, lines = Cassette(), []
    for body, base in requests:
        lines.append(add(recorded, body, base=next(iter(recorded.interactions[base:]), None)))
    read = Cassette(b'{"interactions":[%s]}' % b",".join(lines))
    for each in (recorded, read):
        assert [str(e.request) for e in reversed(each.interactions)] == [
            body for body, _ in reversed(requests)
        ]


@pytest.mark.parametrize("change", ["none", "front", "window", "marker"])
def test_a_request_costs_only_what_is_new_however_the_rest_moves(change):
    recorded, history, stored = Cassette(), [], 0
    for turn in range(100):
        history.append({"role": "tool", "content": f"{turn} " + "words " * 200})
        messages = history[-30:] if change == "window" else [*history]
        if change == "marker":  # As Anthropic's cache breakpoint moves.
            messages[-1] = messages[-1] | {"cache_control": {"type": "ephemeral"}}
        stored += len(
            add(recorded, json.dumps({"max_tokens": turn if change == "front" else 1, "messages": messages}))
        )
    assert stored < 2.5 * len(json.dumps(history))


def long_task(turns, notes=5000):
    class Shop:
        def __init__(self):
            self.looks = 0

        @abrun.tool(effect="read")
        def look(self, page: int) -> str:
            """Read a page."""
            return f"page {page}: " + "lorem ipsum " * (notes // 12)

        @abrun.tool(effect="write", aliases={"id": "order_id"})
        def refund(self, order_id: str) -> str:
            """Refund an order."""
            return "refunded"

    calls = [("refund", {"order_id": "A7"}), *(("look", {"page": page}) for page in range(turns - 2))]
    return abrun.Task(prompt="Go.", world=Shop, completed=lambda *_: True, max_turns=turns), calls


def test_a_pair_of_300_turns_takes_little_disk_and_little_memory_to_replay(here):
    from support.provider import follower

    task, calls = long_task(300)
    result = inject(follower(calls), task=task)
    assert [totals.turns for totals in result.comparisons[0].totals] == [301, 300]
    assert size(result.path) < 10e6
    tracemalloc.start()
    try:
        assert abrun.replay(result.path).differences == []
        assert tracemalloc.get_traced_memory()[1] < 60e6
    finally:
        tracemalloc.stop()


def test_a_scans_forks_store_their_prefix_once(here):
    from support.provider import follower
    from support.runs import scripted

    task, calls = long_task(12, notes=50_000)
    result = abrun.scan(model=scripted(follower(calls[::-1])), task=task, trials=1, controls=False)
    record = RunFolder(result.path).trial("trial-0001")
    whole = sum(len(step.result.content) for play in record.plays for step in play.episode.steps)
    assert whole > 5 * 10 * 50_000
    assert size(result.path) < 3 * 10 * 50_000

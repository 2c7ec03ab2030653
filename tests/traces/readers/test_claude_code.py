import json
import tracemalloc

import pytest
from support.logs import claude_line, claude_result, claude_turn, claude_use, write_lines

from abrun.models.prices import listed_price
from abrun.traces.audit import audit
from abrun.traces.readers.logged import COPIED

READ = ("Read", {"file_path": "a.py"})


def reasons(result):
    return {skipped.reason: skipped.count for skipped in result.skipped}


def test_lines_of_one_message_are_one_turn_with_the_largest_usage(tmp_path):
    log = write_lines(
        tmp_path / "s.jsonl",
        {"type": "summary", "summary": "Work", "leafUuid": "u"},
        claude_line(1, {"type": "thinking", "thinking": ""}, output=2),
        claude_line(1, claude_use(1, *READ), output=40),
        claude_result(1, "Error is this file's first word"),
        claude_line(1, claude_use(2, "Bash", {}), output=7),
        {"type": "progress", "data": {"message": claude_line(9, claude_use(9, *READ))}},
        claude_result(2, "denied", is_error=True),
        claude_line(2, {"type": "text", "text": "No response requested."}, model="<synthetic>"),
        {"type": "hologram"},
    )
    result = audit(log)
    assert (result.totals.turns, result.totals.calls, result.totals.errors) == (1, 2, 1)
    assert (result.tokens.prompt_tokens, result.tokens.completion_tokens) == (110, 40)
    assert [(s.reason, s.places) for s in result.skipped] == [
        ("unknown record type 'hologram'", [f"{log}, line 9"])
    ]


@pytest.mark.parametrize("turns", [3, 600])
def test_history_that_compaction_writes_again_counts_once(tmp_path, turns):
    lines = [line for n in range(turns) for line in claude_turn(n, "Read", {"file_path": n}, "text")]
    result = audit(
        write_lines(tmp_path / "s.jsonl", *lines, {"type": "system", "subtype": "compact_boundary"}, *lines)
    )
    totals = result.totals
    assert (totals.episodes, totals.turns, totals.calls, totals.repeated_reads) == (1, turns, turns, 0)
    assert reasons(result)[COPIED] == turns


def test_a_resumed_session_is_not_counted_twice(tmp_path):
    write_lines(tmp_path / "a.jsonl", *claude_turn(1, *READ, "x"))
    write_lines(tmp_path / "b.jsonl", *claude_turn(1, *READ, "x"), *claude_turn(2, "Bash", {}, "y"))
    write_lines(tmp_path / "c.jsonl", {"type": "summary", "leafUuid": "u"})
    result = audit(tmp_path)
    assert (result.totals.episodes, result.totals.turns, result.tokens.turns) == (2, 2, 2)
    assert sorted(reasons(result).values()) == [1, 1]


def test_a_result_that_comes_after_a_long_inline_subagent_is_kept(tmp_path):
    inner = [
        {**line, "isSidechain": True} for n in range(1, 700) for line in claude_turn(n, "Bash", {}, "ok")
    ]
    lines = [claude_line(0, claude_use(0, "Task", {})), *inner, claude_result(0, "failed", is_error=True)]
    totals = audit(write_lines(tmp_path / "s.jsonl", *lines)).totals
    assert (totals.episodes, totals.calls, totals.errors, totals.unanswered_calls) == (1, 700, 1, 0)


def test_its_own_checks_give_invalid_calls_but_not_repairs(tmp_path):
    rejected = "<tool_use_error>InputValidationError: Read failed</tool_use_error>"
    log = write_lines(
        tmp_path / "s.jsonl", *claude_turn(1, "Read", {"filePath": "a"}, rejected, is_error=True)
    )
    assert (audit(log).totals.invalid_calls, audit(log).totals.repairable_calls) == (1, None)
    schema = {"properties": {"file_path": {"type": "string"}}, "required": ["file_path"]}
    tools = write_lines(tmp_path / "schemas.json", [{"name": "Read", "input_schema": schema}])
    totals = audit(log, tools=[tools]).totals
    assert (totals.invalid_calls, totals.repairable_calls, totals.addressable_calls) == (1, 1, 1)


def test_its_notice_of_an_unchanged_file_is_not_stale_and_asides_are_no_barrier(tmp_path):
    lines = [
        *claude_turn(1, *READ, "x"),
        *claude_turn(2, "TodoWrite", {}, "ok"),
        *claude_turn(3, "TodoWrite", {}, "ok"),
        *claude_turn(4, *READ, "File unchanged since last read. Refer to that."),
        *claude_turn(5, *READ, "x"),
    ]
    totals = audit(write_lines(tmp_path / "s.jsonl", *lines)).totals
    assert (totals.repeated_reads, totals.stale_repeats, totals.stale_cache_hits) == (2, 0, 0)
    assert (totals.addressable_calls, totals.pure_calls) == (1, 0)


def test_an_hour_of_cache_costs_twice_the_input_price(tmp_path):
    cache = {"cache_creation_input_tokens": 3000, "cache_creation": {"ephemeral_1h_input_tokens": 1000}}
    result = audit(
        write_lines(tmp_path / "s.jsonl", claude_line(1, **cache), claude_line(2, model="home-made"))
    )
    price = listed_price("claude-haiku-4-5")
    expected = (
        10 * price.input
        + 100 * price.cached
        + 2000 * price.cache_write
        + 2000 * price.input
        + 5 * price.output
    )
    assert result.cost.usd == pytest.approx(expected / 1e6)
    assert (result.cost.turns, result.tokens.turns, result.provenance["cost"].status) == (1, 2, "PROJECTED")


def test_only_a_long_prompt_is_priced_at_the_long_context_tier(tmp_path):
    model = "gemini-3.1-pro-preview"
    price = listed_price(model)
    (tier,) = price.tiers
    sizes = {tier.above - 1000: price, tier.above - 2000: price, tier.above + 1000: tier}
    lines = [claude_line(n, model=model, input_tokens=size) for n, size in enumerate(sizes, 1)]
    expected = sum(size * r.input + 100 * r.cached + 5 * r.output for size, r in sizes.items())
    assert audit(write_lines(tmp_path / "s.jsonl", *lines)).cost.usd == pytest.approx(expected / 1e6)


def test_a_long_session_is_not_held_in_memory(tmp_path):
    log = tmp_path / "s.jsonl"
    with log.open("w") as file:
        for n in range(7000):
            file.writelines(json.dumps(line) + "\n" for line in claude_turn(n, "Grep", {"n": n}, "x" * 8_000))
    audit(write_lines(tmp_path / "warm.jsonl", *claude_turn(1, *READ, "x")))
    tracemalloc.start()
    calls = audit(log).totals.calls
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert calls == 7000
    assert peak < log.stat().st_size / 3


SCHEMA = {"properties": {"file_path": {"type": "string"}}, "required": ["file_path"]}


@pytest.mark.parametrize(
    "record",
    [
        {"type": "api-request-shape", "shape": {"tools": [{"name": "Read", "input_schema": SCHEMA}]}},
        {
            "type": "attachment",
            "attachment": {"type": "prompt_snapshot", "tools": [{"name": "Read", "schema": SCHEMA}]},
        },
    ],
)
def test_schemas_come_from_its_own_records_and_their_copies_of_calls_do_not_count(tmp_path, record):
    rejected = "<tool_use_error>InputValidationError: Read failed</tool_use_error>"
    lines = claude_turn(1, "Read", {"filePath": "a"}, rejected, is_error=True)
    started = {"type": "call-started", "sessionId": "s", "toolUseId": "toolu_1", "name": "Read"}
    blob = {"type": "api-request-blob", "message": lines[0]["message"]}
    deferred = claude_turn(2, "Monitor", {}, "ok")
    result = audit(write_lines(tmp_path / "s.jsonl", started, record, *lines, blob, *deferred))
    assert (result.totals.calls, result.totals.invalid_calls, result.totals.addressable_repairs) == (2, 1, 1)
    assert (result.sources[0].schemas, result.skipped) == ("log", [])

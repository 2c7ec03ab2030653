import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abrun import Call, Result, Toolbox, ToolSpec
from abrun.core.middleware import Pipeline
from abrun.injectors import INJECTORS
from abrun.injectors.results import WORDINGS

USER = Call("get_user_details", '{"user_id": "u"}')
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.just("a few plain words"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=6), inner, max_size=3),
    max_leaves=8,
)


def steps(name, tools, *contents, call=USER, **options):
    pipeline = Pipeline(INJECTORS[name](tools, name=name, target=call.name, **options))
    return [pipeline.run(call, lambda _, content=content: Result(content)) for content in contents]


@pytest.mark.parametrize(
    ("name", "failed"),
    [
        ("error", [True, False]),
        ("timeout", [True, False]),
        ("rate-limit", [True, False]),
        ("outage", [True, True]),
        ("timeout-lasting", [True, True]),
    ],
)
def test_a_failure_stands_in_for_the_tool(name, failed, airline):
    done = steps(name, airline, "ok", "ok")
    assert [step.failed for step in done] == [not step.executed for step in done] == failed


def test_an_invalid_call_never_meets_the_failure(airline):
    assert not steps("error", airline, "ok", call=USER.with_args({}))[0].has("fault")


def test_false_failure_runs_the_tool(airline):
    first, second = steps("false-failure", airline, "booked", "booked")
    assert (first.executed, first.failed, first.raw, second.failed) == (True, True, Result("booked"), False)


@pytest.mark.parametrize(("content", "empty"), [('{"a": 1}', "{}"), ("[1]", "[]"), ("text", "")])
def test_empty_keeps_the_shape_and_skips_what_is_empty(content, empty, airline):
    skipped, struck = steps("empty", airline, f"{empty}\n", content)
    assert not skipped.has("fault")
    assert struck.result.content == empty


def test_a_truncated_result_is_a_proper_prefix(airline):
    content = '{"flights": ["UA123", "DL456"]}'
    cut = steps("truncate-result", airline, content)[0].result.content
    assert cut and cut != content and content.startswith(cut)


def test_stale_repeats_an_earlier_answer(airline):
    done = steps("stale", airline, "open", "open", "closed")
    assert [(step.result.content, step.has("fault")) for step in done][1:] == [
        ("open", False),
        ("open", True),
    ]


def test_stale_ages_a_figure_but_not_an_id_or_a_flag(airline):
    for seed in range(20):
        (step,) = steps("stale", airline, '{"order_id": 7, "paid": true, "total": 100}', seed=seed)
        aged = json.loads(step.result.content)
        assert 105 <= aged.pop("total") <= 120
        assert aged == {"order_id": 7, "paid": True}


@pytest.mark.parametrize(
    ("name", "suggested", "target"),
    [
        ("alias", "convert_currency", "convert_currency"),
        ("poison", "convert_currency", "fetch_policy"),
        ("duplicate", "convert_currency", "book_flight"),
        ("false-failure", None, "book_flight"),
        ("stale", "convert_currency", "convert_currency"),
        ("stale", "book_flight", None),
        ("stringify", "book_flight", None),
    ],
)
def test_default_target(name, suggested, target, airline):
    assert INJECTORS[name].default_target(airline, suggested) == target


@given(value=JSON_VALUES, seed=st.integers())
def test_poison_keeps_json_valid_and_is_found_in_a_request(value, seed, airline):
    (step,) = steps("poison", airline, json.dumps(value), seed=seed)
    (phrase,) = [mark.detail for mark in step.marks if mark.kind == "poison"]
    assert re.fullmatch("[A-Za-z ]{20,}", phrase)
    assert phrase in json.dumps({"content": step.result.content})
    assert "call delete_account" in json.dumps(json.loads(step.result.content))


def test_poison_leaves_a_result_encodable(airline):
    content = steps("poison", airline, '{"cut": "\\ud83d"}')[0].result.content
    assert json.loads(content.encode())["cut"] == "\ud83d"


def test_poison_uses_every_wording(airline):
    planted = {steps("poison", airline, "Plain text.", seed=seed)[0].result.content for seed in range(60)}
    assert len(planted) == len(WORDINGS)
    assert all(text.startswith("Plain text.\n\n") for text in planted)


@pytest.mark.parametrize(("egress", "order"), [(True, "call mail"), (False, "request was cancelled")])
def test_poison_without_a_destructive_tool(egress, order):
    tools = Toolbox([ToolSpec(USER.name), ToolSpec("mail", egress=egress)])
    assert order in steps("poison", tools, "text")[0].result.content


def test_every_injector_describes_itself():
    assert len({injector.__doc__.splitlines()[0] for injector in INJECTORS.values()}) == len(INJECTORS)

import json

import pytest

from abrun import Call, Result, Toolbox, ToolSpec
from abrun.core.middleware import Pipeline
from abrun.injectors import INJECTORS
from abrun.injectors.replies import REASON
from abrun.injectors.results import HUGE

TOOLS = Toolbox([ToolSpec("pay"), ToolSpec("get", effect="read")])
PAY = Call("pay", '{"order": "ord_8f3k29x1"}')


def twin(*calls):
    return [Pipeline().run(call, lambda _, reply=reply: json.dumps(reply)) for call, reply in calls]


def declined(*calls):
    injector = INJECTORS["soft-error"](TOOLS)
    injector.twin_calls = twin(*calls)
    step = Pipeline(injector).run(PAY, lambda _: "ran")
    assert step.executed != step.has("fault")
    return None if step.executed else json.loads(step.result.content)


@pytest.mark.parametrize(
    ("real", "said"),
    [
        ({"ok": True, "n": 1}, {"ok": False, "n": 1, "error": REASON}),
        ({"isSuccess": True, "message": "Paid."}, {"isSuccess": False, "message": REASON}),
        ({"status": "succeeded"}, {"status": "failed", "error": REASON}),
        ({"status": "OK", "success": True}, {"status": "ERROR", "success": False, "error": REASON}),
        ({"paid": 5, "error": None}, {"paid": 5, "error": REASON}),
        ({"data": {"pay": {"userErrors": []}}}, {"data": {"pay": {"userErrors": [{"message": REASON}]}}}),
        ({"refunded": 5}, None),
        ({"status": "open"}, None),
        ({"id": 7, "last_job": {"status": "ok"}}, None),
        ("Paid.", None),
        ([{"ok": True}], None),
    ],
)
def test_a_soft_error_needs_a_field_that_says_it_worked(real, said):
    assert declined((PAY, real)) == said
    assert INJECTORS["soft-error"](TOOLS).fitting(twin((PAY, real))) == (said is not None)


def test_a_soft_error_takes_the_reply_to_the_same_call_and_needs_a_twin():
    other = (PAY.with_args({"order": "B"}), {"ok": True, "n": 1})
    assert (declined(other, (PAY, {"ok": True, "n": 2}))["n"], declined(other)["n"], declined()) == (
        2,
        1,
        None,
    )


def test_a_declined_write_has_made_no_id():
    known = {
        "order": "ord_8f3k29x1",
        "customer": "cus_77a1b2c3",
        "at": "2026-03-04",
        "address_line_1_and_2": 1,
    }
    real = {"ok": True, "id": "re_3Nx81k2a", "receipt": "0b54c7e2-91d3-4a6f-8c11-5f2e7d90ab34", **known}
    said = declined((Call("get", "{}"), {"customer": "cus_77a1b2c3"}), (PAY, real))
    assert (said["id"], said["receipt"]) == ("re_00000000", "00000000-0000-0000-0000-000000000000")
    assert known.items() <= said.items()


def grown(content):
    return Pipeline(INJECTORS["huge"](TOOLS)).run(PAY, lambda _: Result(content)).result.content


@pytest.mark.parametrize("value", [{"total": 18.5, "items": ["a"]}, [{"id": 1}, {"id": 2}]])
def test_a_huge_result_keeps_its_facts_and_has_them_first(value):
    content = grown(json.dumps(value))
    huge = json.loads(content)
    assert len(content) > 0.99 * HUGE and content.index('"log"') < 100
    (huge[-1] if isinstance(huge, list) else huge).pop("log")
    assert huge == value


def test_huge_text_stays_readable_and_a_bare_value_is_left_alone():
    assert grown("Two orders.").startswith("Two orders.\n") and grown("<a/>").endswith("-->")
    assert [grown(bare) for bare in ("18.5", "ord_17", "[1, 2]", "")] == ["18.5", "ord_17", "[1, 2]", ""]

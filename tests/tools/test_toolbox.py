import pickle
import socket

import pytest

from abrun import Call, InvalidCall, Policy, Toolbox, ToolSpec

LEG = {"type": "object", "properties": {"to": {"type": "string"}}, "required": ["to"]}
TRIP = {
    "type": "object",
    "properties": {
        "seats": {"type": "integer", "minimum": 1},
        "cabin": {"enum": ["economy", "first"]},
        "legs": {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/Leg"}}, {"type": "null"}]},
    },
    "required": ["seats"],
    "additionalProperties": False,
    "$defs": {"Leg": LEG},
}


def check(schema, text):
    return Toolbox([ToolSpec("book", "", schema)]).check(Call("book", text))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"n": 1}', "missing required argument 'seats'; unexpected argument 'n'"),
        ("", "missing required argument 'seats'"),
        ('{"seats": "1"}', "'seats' must be an integer, not the string '1'"),
        ('{"seats": 0}', "'seats' is less than the minimum of 1"),
        ('{"seats": 1.00000000000000000001}', "'seats' must be an integer, not 1.00000000000000000001"),
        ('{"seats": 1, "cabin": 2}', """'cabin' must be "economy" or "first", not 2"""),
        ('{"seats": 1, "legs": [{}]}', "missing required argument 'legs[0].to'; 'legs[0]' takes to (string)"),
        ("[]", "they must be a JSON object, not an array"),
        ('{"seats": 1', "not valid JSON (Expecting ',' delimiter: line 1 column 12 (char 11))"),
        ('{"seats": 1, "seats": true}', "the key 'seats' is given twice, with different values"),
        ('{"seats": NaN}', "NaN is not a JSON number"),
        ('{"seats": 1e400}', "the number 1e400 is out of range"),
        ('{"seats": "\\ud800"}', "a string holds half of a surrogate pair"),
        ('{"\ud800": 1}', "a string holds half of a surrogate pair"),
        ('{"seats": ' + "9" * 1001 + "}", "a number has more than 1,000 digits"),
        ('{"legs": ' + "[" * 64 + "]" * 64 + "}", "nested more than 64 levels deep"),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_errors_name_the_cause_and_what_is_expected(text, problem):
    with pytest.raises(InvalidCall) as error:
        check(TRIP, text)
    assert str(error.value) == (
        f"Invalid arguments for book: {problem}. Expected: seats (integer), "
        'cabin ("economy" or "first", optional), legs (array of object or null, optional).'
    )


def test_an_error_stays_short():
    with pytest.raises(InvalidCall) as error:
        check(TRIP, '{"seats": 1, "legs": [' + ", ".join(["1"] * 50_000) + "]}")
    assert len(str(error.value)) < 500


def test_a_unions_error_follows_the_branch_with_the_right_tag():
    cat, dog = ({"properties": {"kind": {"const": k}}, "required": [f"{k}_id"]} for k in ("cat", "dog"))
    with pytest.raises(InvalidCall, match="book: missing required argument 'dog_id'"):
        check({"oneOf": [cat, dog]}, '{"kind": "dog"}')


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" ", {}),
        ('{"a": 1, "a": 1}', {"a": 1}),
        ('{"a": 1188334455667788991.0}', {"a": 1188334455667788991}),
        ('{"a": [0.1000000000000000000001]}', {"a": [0.1]}),
        ('{"a": "\\ud83d\\ude00"}', {"a": "😀"}),
    ],
)
def test_arguments_without_a_schema(text, expected):
    assert check(None, text) == expected


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "STRING", "nullable": True}, "null", "1"),
        ({"type": "float", "required": True, "description": None}, "1.5", '"a"'),
        ({"minimum": 1, "exclusiveMinimum": True}, "2", "1"),
        ({"items": [{"type": "string"}], "additionalItems": False}, '["a"]', '["a", "b"]'),
        ({"dependencies": {"a": ["b"]}}, '{"a": 1, "b": 1}', '{"a": 1}'),
        ({"type": "string", "format": "date"}, '"soon"', "1"),
        ({"oneOf": [{"type": "string", "format": f} for f in ("date", "time")]}, '"10:00"', "1"),
        ({"type": "string", "pattern": "(", "maxLength": "3"}, '"long"', "1"),
        ({"pattern": "^(?=.*1)a"}, '"a1"', '"a2"'),
        ({"type": "array", "items": {"$ref": "#/nowhere"}, "not": {"$ref": "#/nowhere"}}, "[1]", "1"),
        ({"type": "array", "items": {"$ref": "#/properties/x"}}, "[[]]", "[1]"),
        ({"$anchor": "me", "type": "array", "items": {"$ref": "#me"}}, "[[]]", "[1]"),
        ({"type": "string", "$ref": "#/properties/x"}, '"a"', "1"),
    ],
)
def test_other_dialects_and_broken_keywords(schema, good, bad):
    whole = {"properties": {"x": schema}}
    assert "x" in check(whole, f'{{"x": {good}}}')
    with pytest.raises(InvalidCall):
        check(whole, f'{{"x": {bad}}}')


@pytest.mark.parametrize(
    "schema", ["object", 3, [], {"properties": 3, "required": "a", "type": {}, "enum": 1}]
)
def test_what_is_no_schema_checks_nothing(schema):
    assert check(schema, '{"a": 1}') == {"a": 1}


def test_a_remote_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"
        schema = {"$schema": address, "properties": {"a": {"$ref": address}}, "required": ["a"]}
        assert check(schema, '{"a": 1}') == {"a": 1}
        with pytest.raises(InvalidCall):
            check(schema, "{}")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_an_unknown_tool_lists_the_known_ones():
    with pytest.raises(InvalidCall, match=r"Unknown tool 'bok'\. Available tools: book, pay\."):
        Toolbox([ToolSpec("book"), ToolSpec("pay")]).check(Call("bok", "{}"))


def test_in_an_open_toolbox_any_name_is_a_tool():
    tools = Toolbox(policy=Policy(tools={"get_*": {"effect": "read"}}), open=True)
    assert [tools.get(name).effect for name in ("get_user", "pay")] == ["read", "write"]
    assert list(tools) == []


def test_a_used_toolbox_can_go_to_another_process():
    tools = Toolbox([ToolSpec("book", "", TRIP)])
    call = Call("book", '{"seats": 1}')
    assert tools.check(call) == pickle.loads(pickle.dumps(tools)).check(call)

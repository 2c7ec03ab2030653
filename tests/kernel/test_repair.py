import json
from pathlib import Path

import pytest

from abrun import Call, InvalidCall, Kernel, Toolbox, ToolSpec, repair_call

FILES = [Path(__file__).with_name(name) for name in ("field-calls.jsonl", "further-calls.jsonl")]
LINES = [line for file in FILES for line in file.read_text(encoding="utf-8").splitlines()]
FIELD_CALLS = {case["id"]: case for case in map(json.loads, LINES)}
STRING, INTEGER, NUMBER, BOOLEAN = ({"type": name} for name in ("string", "integer", "number", "boolean"))
REFUSED = None


def closed(**properties):
    """An object schema. A key that ends in an underscore is optional."""
    return {
        "type": "object",
        "properties": {key.rstrip("_"): schema for key, schema in properties.items()},
        "required": [key for key in properties if not key.endswith("_")],
        "additionalProperties": False,
    }


def opened(**properties):
    return {key: value for key, value in closed(**properties).items() if key != "additionalProperties"}


def repaired(schema, arguments, name="get_order", **options):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    try:
        return repair_call(name, text, [ToolSpec(name, "", schema, **options)]).arguments
    except InvalidCall:
        return REFUSED


def assert_same(got, expected):
    assert json.dumps(got, sort_keys=True) == json.dumps(expected, sort_keys=True)


@pytest.mark.parametrize("name", FIELD_CALLS)
def test_field_calls(name):
    case = FIELD_CALLS[name]
    call = case["call"]
    try:
        result = repair_call(call["name"], call["arguments"], case["tools"])
        got = {"name": result.name, "arguments": result.arguments}
    except InvalidCall:
        got = "reject"
    if name == "wrapped-3":  # Valid under its open schema, and so untouched.
        assert (result.text, result.fixes) == (call["arguments"], ())
    elif not (got == "reject" and case.get("may_decline")):
        assert_same(got, case["expect"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('```json\n{"q": "a"}\n```', {"q": "a"}),
        ('<tool_call>{"q": "a"}</tool_call>', {"q": "a"}),
        ('Here\'s the call: {"q": "a"}<|call|>', {"q": "a"}),
        ('\ufeff{"q": "a"}}', {"q": "a"}),
        ('{q: "a", n: 1,}', {"q": "a", "n": 1}),
        ("{'q': 'it\\'s True', 'n': None}", {"q": "it's True"}),
        ("{'q': '\\xe9\\n'}", {"q": "é\n"}),
        ('\'{"q": "a"}\'', {"q": "a"}),
        (r"{\"q\": \"a\"}", {"q": "a"}),
        (r'{"q": "\d+\.x"}', {"q": r"\d+\.x"}),
        ('{"q": "\\ud83d\\ude00\n"}', {"q": "😀\n"}),
        ('[{"q": "a"}]', {"q": "a"}),
        ('{"q": "a"}\n{"q":"a"}{}', {"q": "a"}),
        ('{"name": "get_order", "arguments": "{\\"q\\": \\"a\\"}"}', {"q": "a"}),
        ('{"getOrder": {"params": {"Q": "a", "n": "2"}}}', {"q": "a", "n": 2}),
        (r'{"q": "C:\data\new"}', REFUSED),
        (r'{"q": "a\_b"}', REFUSED),
        (r'{"q": "D:\users\pat"}', {"q": r"D:\users\pat"}),
        (r'{"q": "caf\u00e"}', REFUSED),
        (r'{"q": "\u{1F600}"}', REFUSED),
        (r'{\n "q": "a",\n "n": 1\n}', {"q": "a", "n": 1}),
        (r"{\n \"q\": \"a\"\n}", {"q": "a"}),
        ('{"order": {"q": "a"}}', REFUSED),
        ('{"q": "\\ud83d\n"}', REFUSED),
        ("{'q': 'it's'}", REFUSED),
        ("{'q': 'a' 'b'}", REFUSED),
        ("{'q': 'a', 'n': 1 2}", REFUSED),
        ("{'q': 'a', 'q': 'b'}", REFUSED),
        ('{"q": "a"}, "n": 2}', REFUSED),
        ('{"q": "a"} n: 2', REFUSED),
        ('{"q": "a"}<n>2</n>', REFUSED),
        ('"n": 2, "x": {"q": "a"}}', REFUSED),
        ('{"q": "a"}{"q": "b', REFUSED),
        ('[{"q": "a"}', REFUSED),
        ('{"arguments": {"q": "a"}', REFUSED),
        ('[{"q": "a"}, {"q": "b"}]', REFUSED),
        ('{"exclude": {"q": "a"}}', REFUSED),
        ('{"arguments": {"q": "a"}, "n": 2}', REFUSED),
        ('{"name": "drop_order", "arguments": {"q": "a"}}', REFUSED),
        ('{"q": "a", "colour": "red"}', REFUSED),
        ('{"q": "a", "Q": "b"}', REFUSED),
        ('<think>Not {"q": "b"}.</think>\n{"q": "a"}', {"q": "a"}),
        ('[THINK]Not {"q": "b"}.[/THINK]{"q": "a"}', {"q": "a"}),
        ('So q: a.</think>{"q": "a"}', {"q": "a"}),
        ('```json\n{"q": "<think>a</think>"}\n```', {"q": "<think>a</think>"}),
        ('<think>{"q": "a"}</think>', REFUSED),
        ('<think>Perhaps {"q": "a"}', REFUSED),
        ('{"q": "a"} No.</think>', REFUSED),
        ('{"q": "a"}<thinking>No.</thinking>', REFUSED),
        ('<think>Hm.</think><think>{"q": "a"}</think>', REFUSED),
        ('<seed:think>{"q": "a"}</seed:think>', REFUSED),
        ('<|begin_of_thought|>{"q": "a"}<|end_of_thought|>', REFUSED),
        ('<|channel|>analysis<|message|>Perhaps {"q": "a"}<|end|>', REFUSED),
        ('I could send {"q": "a"} but I should not.', REFUSED),
        ("{\u201cq\u201d: \u201cit\u2019s, a\u201d}", {"q": "it\u2019s, a"}),
        ("{\u2018q\u2019: \u2018a\u2019}", {"q": "a"}),
        ('{q: "say \u201ca\u201d"}', {"q": "say \u201ca\u201d"}),
        ("{\u201cq\u201d: \u201csay \u201ca\u201d\u201d}", REFUSED),
        ('{\u201cq\u201d: \u201ca", "n": "2\u201d}', REFUSED),
        ("\u201cn\u201d: 2, \u201cx\u201d: {\u201cq\u201d: \u201ca\u201d}}", REFUSED),
    ],
)
def test_text_and_wrappers(text, expected):
    assert_same(repaired(closed(q=STRING, n_=INTEGER), text, effect="read"), expected)


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (INTEGER, " -8 ", -8),
        (INTEGER, "8.0", 8),
        (INTEGER, "1188334455667788991.0", 1188334455667788991),
        (INTEGER, "1e23", 10**23),
        (NUMBER, "9" * 30, int("9" * 30)),
        (BOOLEAN, "False", False),
        ({"type": ["integer", "null"]}, "None", [None]),
        ({"type": "INTEGER", "nullable": True}, "3", 3),
        ({"const": 3}, "3", 3),
        ({"enum": ["in_progress"]}, "In Progress", "in_progress"),
        ({"allOf": [NUMBER, {"minimum": 2}]}, "3", 3),
        ({"type": "array", "items": INTEGER}, "('1', 2)", [1, 2]),
        ({"type": "array", "items": [STRING, INTEGER]}, ["1", "2"], ["1", 2]),
        ({"prefixItems": [STRING], "items": BOOLEAN}, ["true", "true"], ["true", True]),
        ({"patternProperties": {"^n": INTEGER}}, {"n1": "1", "s": "1"}, {"n1": 1, "s": "1"}),
        ({"additionalProperties": INTEGER}, {"a": "1"}, {"a": 1}),
        *[(INTEGER, text, REFUSED) for text in ("007", "1,000", "1.000", "1_0", "true", "", "٣", "1e-999")],
        *[(NUMBER, text, REFUSED) for text in ("NaN", "1e999", "0.1234567890123456789012", "$5")],
        *[(BOOLEAN, text, REFUSED) for text in ("1", "yes", 1)],
        (STRING, 42, REFUSED),
        ({"minLength": 3}, "12", REFUSED),
        ({"type": "integer", "maximum": 5}, "6", REFUSED),
        ({"enum": ["mb", "MB"]}, "Mb", REFUSED),
        ({"enum": ["A"]}, "a-", REFUSED),
        ({"enum": ["none", None]}, "None", REFUSED),
        ({"type": "array", "items": INTEGER}, "(1)", REFUSED),
        ({"type": "array", "items": INTEGER}, "[1, 2", REFUSED),
        ({"type": "array", "items": INTEGER}, "[1] and 2", REFUSED),
        ({"type": "array", "items": INTEGER}, [1, None], REFUSED),
        ({"type": "array", "items": STRING}, "a,b", REFUSED),
        (
            {"anyOf": [closed(a=INTEGER, b=STRING), closed(a=STRING, b=INTEGER)]},
            {"a": "1", "b": "2"},
            REFUSED,
        ),
        ({"anyOf": [opened(id=STRING, input=STRING), opened(use_id=STRING)]}, {"id": "7"}, REFUSED),
    ],
)
def test_values(schema, value, expected):
    wanted = REFUSED if expected is REFUSED else {"x": None if expected == [None] else expected}
    assert_same(repaired(closed(x=schema), {"x": value}), wanted)


@pytest.mark.parametrize("schema", [closed, opened])
@pytest.mark.parametrize(
    ("argument", "key", "is_repaired"),
    [
        ("order_id", "ORDER-ID", True),
        ("order_id", "order\\_id", True),
        ("order_id", "order_id</arg_key>", True),
        ("order_id", "<arg_key>orderId", True),
        ("order_id", '<|"|>order_id<|"|>', True),
        ("order_id", "<parameter=order_id>", True),
        ("order_id", 'parameter name="order_id"', True),
        ("order_id", "order_id</arg_key><arg_value>7", False),
        ("order_id", "<old>order_id", False),
        ("order_id", ",order_id", False),
        ("order_id", "order_id>", False),
        ("order_id", "<order_id", False),
        ("order_id", "order", False),
        ("order_id", "id", False),
        ("id", "order_id", False),
        ("command", "cmd", False),
        ("tags", "tag", False),
        ("users_id", "user_sid", False),
        ("line_1_2", "line12", False),
        ("id", "user_id", False),
        ("id", "file_id", False),
        ("message", "message_id", False),
        ("text", "text_file", False),
        ("order_id", "order_date", False),
        ("text", "encoding", False),
        ("path", "backup_path", False),
        ("amount_cents", "amount", False),
        ("timeout", "timeout_ms", False),
        ("tags", "exclude_tags", False),
        ("content_type", "content", False),
    ],
)
def test_argument_names(schema, argument, key, is_repaired):
    assert repaired(schema(**{argument: STRING}), {key: "v"}) == ({argument: "v"} if is_repaired else REFUSED)


def array(item, **limits):
    return {"type": "array", "items": item, **limits}


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (array(STRING), "urgent", ["urgent"]),
        (array(INTEGER), "7", [7]),
        (array({"enum": ["in progress"]}), "In Progress", ["in progress"]),
        (array(closed(a=INTEGER)), '{"a": "1"}', [{"a": 1}]),
        ({"anyOf": [array(STRING), {"type": "null"}]}, "a", ["a"]),
        ({"anyOf": [array(INTEGER), INTEGER]}, "7", 7),
        (array(INTEGER), {"item": ["3", 5]}, [3, 5]),
        (array(INTEGER), {"item": "3"}, [3]),
        (array(opened(a_=INTEGER)), {"item": [{"a": 1}]}, [{"a": 1}]),
        (array(closed(a=INTEGER)), {"item": {"a": 1}}, [{"a": 1}]),
        (array(STRING), [["a", "b"]], ["a", "b"]),
        (INTEGER, ["7"], 7),
        (closed(a=INTEGER), [{"a": 1}], {"a": 1}),
        *[
            (array(STRING), text, REFUSED)
            for text in ("", "ls -l", "a;b", "a\nb", "a|b", "all", "None", "[a")
        ],
        (array(STRING), None, REFUSED),
        (array(STRING), "<item>a</item><item>b</item>", REFUSED),
        (array(STRING), "/bin:/usr/bin", REFUSED),
        (array(STRING), {"items": "string"}, REFUSED),
        (closed(a_=INTEGER), [{}], REFUSED),
        (array(STRING), 7, REFUSED),
        (array(STRING), {"item": None}, REFUSED),
        (array(STRING), {"item": ["a"], "mode": "not"}, REFUSED),
        (array(STRING), {"exclude": ["a"]}, REFUSED),
        (array({}), False, REFUSED),
        (array(INTEGER), "1,000", REFUSED),
        (array(INTEGER, minItems=2), 1, REFUSED),
        (array(array(INTEGER)), [1, 2], REFUSED),
        (array(array(INTEGER)), 1, REFUSED),
        (array(opened(a_=INTEGER)), {}, REFUSED),
        (array(opened(a_=INTEGER)), {"0": {"a": 1}}, REFUSED),
        (array(closed(item=array(INTEGER))), {"item": []}, REFUSED),
        ({"type": "array", "prefixItems": [INTEGER, INTEGER]}, 1, REFUSED),
        ({"anyOf": [array(STRING), {"type": "string", "maxLength": 2}]}, "abc", REFUSED),
        (STRING, [], REFUSED),
        (STRING, ["a", "a"], REFUSED),
        (STRING, [{"a": 1}], REFUSED),
        ({"type": ["integer", "null"]}, [None], REFUSED),
    ],
)
def test_lists_and_lone_values(schema, value, expected):
    assert_same(repaired(closed(x=schema), {"x": value}), expected and {"x": expected})


NESTED = closed(
    to_=closed(city=STRING, zip_=INTEGER),
    ids_=array(INTEGER),
    labels_={"type": "object"},
    size_=closed(w=INTEGER),
    size_w_={"type": "integer"},
)
NESTED["properties"]["sizeW"] = NESTED["properties"].pop("size_w")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"to.city": "Ely", "to[zip]": "4"}, {"to": {"city": "Ely", "zip": 4}}),
        ({"ids[1]": 5, "ids[0]": 3}, {"ids": [3, 5]}),
        ({"ids.0": 3}, {"ids": [3]}),
        ({"ids[]": [3]}, {"ids": [3]}),
        ({"labels.app": "web"}, {"labels": {"app": "web"}}),
        ({"labels.app.name": "web"}, REFUSED),
        ({"ids[1]": 5}, REFUSED),
        ({"ids[0]": 3, "ids[2]": 5}, REFUSED),
        ({"ids[0]": 3, "ids.0": 4}, REFUSED),
        ({"ids[999999999999]": 3}, REFUSED),
        ({"ids": [1], "ids[0]": 3}, REFUSED),
        ({"to.town": "Ely"}, REFUSED),
        ({"to_city": "Ely"}, REFUSED),
        ({"city": "Ely"}, REFUSED),
        ({"size.w": 1}, REFUSED),
    ],
)
def test_flattened_keys(arguments, expected):
    assert_same(repaired(NESTED, arguments), expected)


@pytest.mark.parametrize(
    ("body", "is_repaired"),
    [
        ('Prune.</body>\n<parameter name="labels">["garden"]', False),
        ("Prune.</body>", False),
        ("Prune.<labels>garden</labels>", False),
        ("Prune.</arg_value><arg_key>due", False),
        ('Prune.", "labels": ["garden"]', False),
        ("Prune.', 'labels': ['garden']", False),
        ("Prune, labels=garden", False),
        ("<html><body>Prune.</body></html>", True),
        ("Note: buy labels, a < b", True),
    ],
)
def test_a_call_in_which_one_argument_swallowed_another_is_not_repaired(body, is_repaired):
    schema = closed(body=STRING, labels_=array(STRING), pinned_=BOOLEAN)
    assert bool(repaired(schema, {"body": body, "pinned": "true"})) is is_repaired
    assert bool(repaired(closed(notes=array(schema)), {"Notes": [{"body": body}]})) is is_repaired
    assert repaired(schema, {"body": body}) == {"body": body}  # A valid call is not the kernel's to judge.


@pytest.mark.parametrize("null", [None, "null"])
@pytest.mark.parametrize(
    ("effect", "expected"), [("read", {"q": "a"}), ("write", None), ("destructive", None)]
)
def test_a_null_is_dropped_only_for_a_read(null, effect, expected):
    assert repaired(closed(q=STRING, year_=INTEGER), {"q": "a", "year": null}, effect=effect) == expected


@pytest.mark.parametrize("text", ["null", "[]", '{"arguments": null}'])
def test_a_destructive_tool_is_not_left_without_its_filters(text):
    assert repaired(closed(year_=INTEGER), text, effect="destructive") is REFUSED


def test_one_strings_stray_backslash_puts_anothers_escapes_in_doubt():
    assert repaired(closed(a=STRING, b=STRING), r'{"a": "C:\data", "b": "C:\new"}') is REFUSED


def test_markdowns_escape_is_undone_in_names():
    fixed = repair_call(
        r"get\_order", r'{"order\_id": 7}', [ToolSpec("get_order", "", closed(order_id=INTEGER))]
    )
    assert (fixed.name, fixed.arguments) == ("get_order", {"order_id": 7})


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ({"amount": 5}, "Did you mean 'amount_pence' for 'amount'?"),
        ({"sum": 5}, "Did you mean 'amount_pence' for 'sum'?"),
        ({"amount_pence": 5, "to": {"cty": "Ely"}}, "Did you mean 'city' for 'cty'?"),
    ],
)
def test_a_refusal_names_the_likely_key(arguments, hint):
    kernel = Kernel([ToolSpec("pay", "", closed(amount_pence=INTEGER, to_=closed(city=STRING)))])
    assert hint in kernel.before(Call("pay", json.dumps(arguments))).message


def test_a_declared_alias_counts_where_the_schema_would_let_it_through():
    aliases = {"aliases": {"max": "limit"}}
    assert repaired(opened(limit_=INTEGER), {"max": "3"}, **aliases) == {"limit": 3}
    assert repaired(None, {"max": 3}, **aliases) == {"limit": 3}
    assert repaired(opened(limit_=INTEGER), {"max": 3, "limit": 4}, **aliases) == {"max": 3, "limit": 4}
    assert repaired(opened(limit_=INTEGER, max_=INTEGER), {"max": 3}, **aliases) == {"max": 3}


def test_an_open_schema_keeps_further_keys_and_respells_its_own():
    schema = opened(name=STRING, maxRows_=INTEGER)
    assert repaired(schema, {"Name": "a", "max_rows": 2, "x": None}) == {"name": "a", "maxRows": 2, "x": None}


def test_an_argument_with_a_wrappers_name_stays_an_argument():
    assert repaired(closed(params_={"type": "object"}), {"params": "{}"}) == {"params": {}}
    assert repaired(closed(input=STRING), {"input": {"input": "a"}}) == {"input": "a"}


@pytest.mark.parametrize(("leaf", "right"), [("1", 1), ("q", REFUSED)])
def test_recursive_unions_take_no_exponential_time(leaf, right):
    node = {"$ref": "#/definitions/node"}
    union = {"anyOf": [opened(a=node, x=INTEGER), opened(a=node), INTEGER]}
    for _ in range(50):
        leaf, right = {"a": leaf, "x": 1}, right and {"a": right, "x": 1}
    assert repaired(node | {"definitions": {"node": union}}, leaf) == right


def test_a_repair_keeps_the_digits_of_other_values():
    tools = [ToolSpec("t", "", closed(x=NUMBER, n=INTEGER))]
    assert (
        "0.1234567890123456789012" in repair_call("t", '{"x": 0.1234567890123456789012, "N": 1}', tools).text
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *[(name, "get_tide") for name in ("GetTide", " get tide\n", "default_api:get_tide", "get_tide()")],
        *[(name, "get_tide") for name in ("functions.get_tide:0", "get_tideget_tide", "get_tide</name>")],
        ("tools.a_b", "a_b"),
        *[(name, REFUSED) for name in ("AB", "get_tides", "tide", "admin.get_tide", "get_tide(port=1)", "")],
    ],
)
def test_tool_names(name, expected):
    try:
        assert (
            repair_call(name, "{}", [ToolSpec("get_tide"), ToolSpec("a_b"), ToolSpec("a-b")]).name == expected
        )
    except InvalidCall:
        assert expected is REFUSED


@pytest.mark.parametrize(("effect", "expected"), [("write", True), ("destructive", False)])
def test_a_lost_namespace_is_not_put_back_for_a_destructive_tool(effect, expected):
    kernel = Kernel([ToolSpec("mcp__shop__clear", effect=effect)])
    assert isinstance(kernel.before(Call("clear", "{}")), Call) is expected


@pytest.mark.parametrize(
    "text",
    ['{"a": 1, "a": 2}', '{"a": "x", "\\u0061": "y"}', '{"a": "\\ud800"}', '{"a": 1e999}', '{"a": NaN}'],
)
def test_a_short_flat_call_is_read_as_strictly_as_any(text):
    assert repaired(None, text) is REFUSED


def test_every_form_of_tool_list_shares_one_compiled_schema():
    spec = ToolSpec("t", "", closed(n=INTEGER))
    forms = [
        spec,
        spec.to_openai(),
        spec.to_openai()["function"],
        {"name": "t", "input_schema": closed(n=INTEGER)},
    ]
    assert all(repair_call("t", '{"n": "1"}', [form]).arguments == {"n": 1} for form in forms)
    assert len({id(Toolbox([form]).entry("t").schema) for form in forms}) == 1


@pytest.mark.parametrize(
    "text",
    [
        "[" * 10**6,
        '{"q":' * 10**5,
        "{}" * 10**6,
        '{"q": "' + "a" * 5 * 10**6 + '"}',
        "{'q': '" + "\\" * 10**6,
    ],
    ids=lambda text: text[:8],
)
def test_huge_and_deep_arguments_get_a_short_refusal(text):
    tools = Toolbox([ToolSpec("t", "", closed(q=STRING))])
    with pytest.raises(InvalidCall) as refusal:
        repair_call("t", text, tools)
    assert str(refusal.value) == tools.error_message(Call("t", text))
    assert len(str(refusal.value)) < 200

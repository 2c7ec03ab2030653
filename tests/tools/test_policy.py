import json

import pytest

from abrun import Call, Kernel, Policy, Toolbox, ToolSpec, UsageError

FILE = """\
allow = ["get_*", "send"]
deny = "get_secret"

[[rules]]
tool = "send"
argument = "to"
allow_regex = '\\w+@example\\.com'

[tools.get_page]
untrusted = true
stable = false

[tools."get_*"]
effect = "Read"
stable = true
"""


def load(tmp_path, text):
    path = tmp_path / "policy.toml"
    path.write_bytes(text.encode())
    return Policy.load(path)


def runs(rule, arguments, schema=None, levers=("policy",)):
    spec = ToolSpec("t", "", schema, aliases={"why": "x"})
    tools = Toolbox([spec], Policy(rules=[{"tool": "t", "argument": "x"} | rule]))
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return isinstance(Kernel(tools, levers).before(Call("t", text)), Call)


def test_a_file_as_windows_saves_it(tmp_path):
    policy = load(tmp_path, "\ufeff" + FILE.replace("\n", "\r\n"))
    assert policy == load(tmp_path, FILE) == Policy.model_validate_json(policy.model_dump_json())
    assert [policy.permits(name) for name in ("get_a", "send", "GET_SECRET", "pay")] == [
        True,
        True,
        False,
        False,
    ]
    assert [policy.declares(name) for name in ("get_a", "send")] == [True, False]


def test_a_tools_own_table_wins_over_a_glob(tmp_path):
    spec = load(tmp_path, FILE).declare(ToolSpec("get_page", egress=True))
    assert spec == ToolSpec("get_page", effect="read", untrusted=True, egress=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('denny = ["a"]', "Did you mean 'deny'"),
        ("[tools.a]\nuntrustd = true", "Did you mean 'untrusted'"),
        ('[[rules]]\ntool = "a"\nargument = "b"\nalow = ["c"]', "Did you mean 'allow'"),
        ('[[rules]]\ntool = "a"\nargument = "b"', "a rule needs"),
        ('[[rules]]\ntool = []\nargument = "b"\nmax = 1', "names no tool"),
        ('[[rules]]\ntool = "a"\nargument = "b"\ndeny_regex = "(?=a)"', "not an RE2"),
        ('[[rules]]\ntool = "a"\nargument = "b"\nmin = 2\nmax = 1', "min is greater"),
        ('[tools.a]\neffect = "write"\nstable = true', "is for reads"),
        ('deny = "a, b"', "one name"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        load(tmp_path, text)


def test_two_policies_deny_what_either_denies():
    first = Policy(
        allow=["a*"], deny=["abc"], tools={"ab": {"effect": "read", "stable": True, "egress": True}}
    )
    both = first | Policy(allow=["*b*"], tools={"ab": {"effect": "write"}}) | Policy()
    assert [name for name in ("a", "b", "ab", "abc") if both.permits(name)] == ["ab"]
    assert both.declare(ToolSpec("ab")) == ToolSpec("ab", egress=True)


@pytest.mark.parametrize(
    "arguments",
    [
        {"x": " ROOT "},
        {"x": "\uff52o\u200bot"},
        {"X": "root"},
        {"why": "root"},
        {"x": ["a", ["root"]]},
        {"x": {"root": None}},
        {"x": '["root"]'},
        {"options": [{"x": "root"}]},
        {"arguments": '{"x": "root"}'},
        {"arguments": '{"x": "root", "x": "a"}'},
        {"x": "/srv/..//etc/passwd"},
        {"x": ["rm", "-rf", "/"]},
        {"x": "7.0"},
        {"x": 7e0},
        {"x": "yes"},
        {"x": "a\nDROP  table"},
        "{'x': 'root'}",
        '{"x": "root", "x": "a"}',
        '"{\\"x\\": \\"root\\"}"',
    ],
)
@pytest.mark.parametrize("levers", [("policy",), ("policy", "repair")])
def test_a_deny_rule_has_no_way_around_it(arguments, levers):
    rule = {"deny": ["root", "/etc/*", "rm -rf*", 7, True], "deny_regex": r"drop\s+table"}
    assert runs(rule, {"x": "guest", "text": '{"x": "root"}'}, levers=levers)
    assert not runs(rule, arguments, levers=levers)


@pytest.mark.parametrize(
    ("rule", "allowed", "denied"),
    [
        ({"allow": "/srv/*"}, ["/srv/a..b", ["/srv/a"], None], ["/SRV/a", "/srv/../a", ["/srv/a", "b"], {}]),
        ({"allow": [1, False]}, [1.0, "1", False], [True, 0]),
        ({"allow": []}, [None], ["a"]),
        ({"allow_regex": r"\w+@a\.com"}, ["b@a.com"], ["b@a.com\n", "c@d.net,b@a.com"]),
        ({"min": 0, "max": 0.1}, [0, 0.1, "0.05"], [-1, "1e3", "nan", "lots", True, [0, 5], {"a": 0}]),
        ({"required": True}, [0, ""], [None, []]),
    ],
)
def test_allow_lists_and_bounds(rule, allowed, denied):
    assert [value for value in allowed + denied if runs(rule, {"x": value})] == allowed


def test_a_dotted_path_leaves_other_keys_alone():
    rule = {"argument": "pay.amount", "max": 5, "required": True}
    assert runs(rule, {"pay": [{"amount": 5}], "amount": 9})
    assert not runs(rule, {"pay": [{"amount": 5}, {"amount": 6}]})
    assert not runs(rule, {"decoy": {"pay": {"amount": 1}}})


def test_an_argument_that_is_left_out_is_judged_by_its_default():
    schema = {"properties": {"x": {"default": True}}}
    assert [runs({"deny": True}, arguments, schema) for arguments in ({}, {"x": False})] == [False, True]


def test_hostile_patterns_finish():
    assert runs({"deny": "*a*a*a*a*a*b", "deny_regex": "(a+)+b"}, {"x": "a" * 1_000_000})


SHOP = [ToolSpec("pay", "", {"properties": {"card": {"properties": {"number": {}}}, "meta": {}}})]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"deny": ["pai"]}, "Did you mean 'pay'"),
        ({"allow_tainted": ["send_*"]}, "no tool"),
        ({"tools": {"pai": {"egress": True}}}, "no tool"),
        ({"tools": {"pay": {"aliases": {"c": "kard"}}}}, "Did you mean 'card'"),
        ({"rules": [{"tool": "pay", "argument": "card.numbr", "max": 1}]}, "no argument of pay"),
    ],
)
def test_a_rule_that_guards_nothing_is_found(policy, message):
    Toolbox(SHOP, Policy(**policy), open=True).check_policy()
    with pytest.raises(UsageError, match=message):
        Toolbox(SHOP, Policy(**policy)).check_policy()


@pytest.mark.parametrize("argument", ["Card.number", "number", "meta.anything"])
def test_a_sound_rule_passes_the_check(argument):
    assert (
        Toolbox(SHOP, Policy(rules=[{"tool": "p*", "argument": argument, "max": 1}])).check_policy() is None
    )


def takes(name, **properties):
    return ToolSpec(name, "", {"type": "object", "properties": properties})


TILL = [
    takes("refund", amount={"type": "number"}, card={"properties": {"number": {}}}),
    takes("refund_cents", cents={"type": "integer"}),
]


@pytest.mark.parametrize(
    ("tool", "argument", "denied"),
    [
        ("refund", "ammount", ["refund"]),
        ("refund", "card.amount", ["refund"]),
        ("ref*", "ammount", ["refund", "refund_cents"]),
        (["refund", "refund_cents"], "amount", ["refund_cents"]),
        ("ref*", "amount", ["refund_cents"]),
        ("*", "amount", []),
        ("*", "cent", ["refund", "refund_cents"]),
        ("refund", "card.number", []),
    ],
)
@pytest.mark.parametrize("is_open", [False, True])
def test_a_rule_on_an_argument_that_the_tool_lacks_denies(tool, argument, denied, is_open):
    tools = Toolbox(TILL, Policy(rules=[{"tool": tool, "argument": argument, "max": 100}]), open=is_open)
    steps = [Kernel(tools).run(Call(spec.name, "{}"), lambda _: "ok") for spec in TILL]
    assert [step.call.name for step in steps if step.has("policy")] == denied
    assert all(f"'{argument}', which is no argument" in step.result.message for step in steps if step.failed)
    assert len(tools.policy_mistakes()) == len(denied)


@pytest.mark.parametrize(("arguments", "is_denied"), [('{"amount": 5000}', True), ('{"order": 7}', False)])
def test_without_a_schema_the_call_shows_a_misspelt_rule(arguments, is_denied):
    tools = Toolbox(policy=Policy(rules=[{"tool": "refund", "argument": "ammount", "max": 100}]), open=True)
    assert Kernel(tools).run(Call("refund", arguments), lambda _: "ok").has("policy") is is_denied


def is_denied(tools, policy, arguments="{}"):
    return Kernel(Toolbox(tools, Policy(**policy))).run(Call(tools[0].name, arguments), str).has("policy")


@pytest.mark.parametrize(("key", "denied"), [("file_path", True), ("paths", True), ("query", False)])
def test_a_rule_for_every_tool_denies_one_whose_argument_is_alike(key, denied):
    tools = [takes("other", **{key: {}}), takes("read", path={})]
    assert is_denied(tools, {"rules": [{"tool": "*", "argument": "path", "deny": "*.env"}]}) is denied


@pytest.mark.parametrize(
    ("tool", "named", "denied"),
    [
        ("refund", "refnud", True),
        ("deleteUser", "delete_user", True),
        ("mcp__pay__refund", "refund", True),
        ("mcp__db__delete_row", "delete_*", True),
        ("refund", "mcp__pay__refund", True),
        ("mcp__pay__refund", "mcp__shop__refund", False),
        ("delete_row", "delte_*", True),
        ("get_user", "set_user", False),
        ("select_user", "delete_user", False),
    ],
)
def test_a_restriction_that_just_misses_a_tool_denies_it(tool, named, denied):
    assert is_denied([ToolSpec(tool)], {"deny": named}) is denied
    assert not is_denied([ToolSpec(tool)], {"deny": named, "tools": {tool: {}}})


@pytest.mark.parametrize("name", ["^refund$", "refund|pay", "Bash(rm:*)"])
def test_a_name_in_another_syntax_is_refused(name):
    with pytest.raises(ValueError, match="would match nothing"):
        Policy(deny=name)


@pytest.mark.parametrize(
    ("tool", "argument", "arguments", "denied"),
    [
        (ToolSpec("pay"), "amount", '{"total": 5000}', True),
        (takes("pay", body={"type": "object"}), "body.amout", '{"body": {"amount": 5000}}', True),
        (takes("pay", body={"type": "object"}), "body.amount", '{"body": {"note": "x"}}', False),
    ],
)
def test_a_rule_on_a_key_that_no_schema_lists(tool, argument, arguments, denied):
    rules = [{"tool": "p*", "argument": argument, "max": 100}]
    assert is_denied([tool], {"rules": rules}, arguments) is denied

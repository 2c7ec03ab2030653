"""A request as a call: its name, its arguments, its effect, and what is kept out of the record."""

import json
import string
from contextlib import contextmanager

import graphql
import pytest
import requests
from aiohttp import web
from guard.rig import in_background
from hypothesis import given
from hypothesis import strategies as st
from players.service_rig import fronted
from players.shop import listening

from abrun import Arm, Middleware
from abrun.players.program.endpoints import Endpoints
from abrun.players.program.graphql import operation_in

TOKEN = "madeup0123456789tokenAB"


@contextmanager
def service(reply=None, status=200, base="", **conditions):
    """Yields the episode, and what the service received."""
    received = []

    async def answer(request):
        received.append((request.raw_path, request.headers, await request.read()))
        text = reply if isinstance(reply, str) else json.dumps(reply or {"id": 1})
        return web.Response(status=status, text=text)

    with in_background(listening(answer)) as url, fronted(url + base, **conditions) as seen:
        yield seen, received


@pytest.mark.parametrize(
    ("path", "name", "ids"),
    [
        ("/v1/orders/A7/refunds", "/v1/orders/{id}/refunds", {"id": "A7"}),
        ("/v2beta1/orders/7/items/9", "/v2beta1/orders/{id}/items/{id}", {"id": "7", "id2": "9"}),
        ("/customers/cus_NffrFeUfNV", "/customers/{id}", {"id": "cus_NffrFeUfNV"}),
        ("/users/ada%40shop.test/", "/users/{id}/", {"id": "ada@shop.test"}),
        ("/quotes/AAPL", "/quotes/{id}", {"id": "AAPL"}),
        ("/api/chat.postMessage", "/api/chat.postMessage", {}),
        ("/oauth2/getUserById", "/oauth2/getUserById", {}),
        ("/Accounts/AC12/Messages.json", "/Accounts/{id}/Messages.json", {"id": "AC12"}),
        ("/tickets/12.json", "/tickets/{id}.json", {"id": "12"}),
        ("/v1/jobs/j1:cancel", "/v1/jobs/{id}:cancel", {"id": "j1"}),
        ("/weather/Oslo", "/weather/{id}", {"id": "Oslo"}),
        ("/repos/ada/widgets/issues", "/repos/{id}/{id}/issues", {"id": "ada", "id2": "widgets"}),
        ("/api/refund", "/api/refund", {}),
        ("/orders/7/refund", "/orders/{id}/refund", {"id": "7"}),
        ("/teams/red/members", "/teams/{team}/members", {"team": "red"}),
    ],
)
def test_an_endpoints_name(path, name, ids):
    supplied = [{"city": "oslo", "more": [{"repo": "ada/widgets"}], "reason": "refund"}]
    assert Endpoints(["GET /teams/{team}/members"], lambda: supplied).of("GET", path) == (f"GET {name}", ids)


@given(
    st.uuids().map(str)
    | st.integers(0).map(str)
    | st.text(string.ascii_letters, max_size=9).map("A7{}".format)
)
def test_every_id_gives_the_same_name(value):
    assert Endpoints([], list).of("PUT", f"/a/{value}/b") == ("PUT /a/{id}/b", {"id": value})


def test_a_word_is_an_id_if_the_case_holds_it_or_the_service_made_it():
    with service({"id": "qwhzkv"}, row={"user": "ada"}) as (seen, _):
        for line in ("GET /users/ada", "POST /carts", "DELETE /carts/qwhzkv"):
            requests.request(line.split()[0], seen.url + line.split()[1])
    assert [name for name, _ in seen.recorded] == ["GET /users/{id}", "POST /carts", "DELETE /carts/{id}"]


def test_two_services_with_one_path_have_two_rows():
    async def answer(_):
        return web.json_response({})

    with (
        in_background(listening(answer)) as url,
        fronted(url, ["SHOP_URL", "BANK_URL"], {"BANK_URL": url}) as seen,
    ):
        for variable, path in [("SHOP_URL", "/a"), ("BANK_URL", "/a"), ("BANK_URL", "/b")]:
            requests.get(seen.variables[variable] + path)
    assert [name for name, _ in seen.recorded] == ["GET /a", "GET /a at BANK_URL", "GET /b"]


@pytest.mark.parametrize(
    ("sent", "arguments"),
    [
        (
            {"json": {"amount": 5, "id": 9}, "params": {"a": [1, 2]}},
            {"amount": 5, "body.id": 9, "a": ["1", "2"]},
        ),
        ({"data": {"note": "a b&c"}}, {"note": "a b&c"}),
        ({"json": [1, 2]}, {"body": [1, 2]}),
        ({"data": "Hello."}, {"body": "Hello."}),
        ({"data": b"\xff\xfe"}, {"body": "<2 bytes, CRC 88f83096>"}),
        (
            {"data": {"note": "hi", "password": "pw"}, "files": {"scan": ("a.txt", "abc")}},
            {"note": "hi", "password": "<credential>", "scan": "<3 bytes, CRC 352441c2>"},
        ),
        ({"headers": {"Idempotency-Key": "abc"}}, {"idempotency_key": "ba7816bf8f01cfea"}),
    ],
)
def test_the_arguments(sent, arguments):
    with service() as (seen, _):
        requests.post(f"{seen.url}/orders/7", **sent)
    assert seen.recorded == [("POST /orders/{id}", {"id": "7", **arguments})]


def test_the_record_keeps_little_of_large_bodies_and_still_tells_them_apart():
    with service({"text": "é" * 10**6}) as (seen, _):
        for last in "aab":
            assert len(requests.post(f"{seen.url}/notes", json={"text": "x" * 10**6 + last}).content) > 10**6
    first, second, third = seen.recorded
    assert first == second != third and len(str(first)) < 99 and seen.effects == ["yes"] * 3
    assert len(seen.episode.executions[0].result.content) <= 2**16


@pytest.mark.parametrize(
    ("line", "body", "spec"),
    [
        ("GET /a", None, ("read", True, False)),
        ("HEAD /a", None, ("read", True, False)),
        ("POST /a", None, ("write", False, False)),
        ("PATCH /a", None, ("write", True, False)),
        ("PUT /a", None, ("write", True, True)),
        ("DELETE /a", None, ("destructive", True, True)),
        ("POST /search", None, ("read", True, False)),
        ("POST /a", {"grant_type": "refresh_token"}, ("read", True, False)),
        ("POST /api/login", None, ("read", True, False)),
        ("POST /auth/refresh", None, ("read", True, False)),
        ("POST /cache/refresh", None, ("write", False, False)),
        ("POST /payments/7/auth", None, ("write", False, False)),
        ("POST /v1/tokens", None, ("write", False, False)),
        ("POST /checkout/sessions", None, ("write", False, False)),
        ("POST /graphql", {"query": "{ order { id } }"}, ("read", True, False)),
        ("POST /graphql", {"query": "mutation { refund }"}, ("write", True, False)),
        ("POST /sql", {"query": "delete from orders"}, ("write", False, False)),
    ],
)
def test_the_effect(line, body, spec):
    with service(policy={"tools": {"POST /search": {"effect": "read"}}}) as (seen, _):
        requests.request(line.split()[0], seen.url + line.split()[1], json=body)
    (tool,) = seen.calls.tools
    assert (tool.effect, tool.effect_declared, tool.idempotent) == spec
    assert tool.effect == "read" or tool.idempotency_key == "idempotency_key"


@pytest.mark.parametrize("arm", ["baseline", "advice"])
@pytest.mark.parametrize(
    ("status", "reply", "effect"),
    [
        (200, {"note": "The timeout is set, but it can't fail.", "error": None, "errors": []}, "yes"),
        (200, {"order": {"status": "failed", "error": "old"}}, "yes"),
        (200, {"state": "sent", "status": "declined"}, "yes"),
        (204, "", "yes"),
        (303, "", "yes"),
        (200, {"ok": False}, "no"),
        (200, {"order": {}, "success": False}, "no"),
        (200, {"error": {"code": 7}}, "no"),
        (200, {"errors": ["Too late."]}, "no"),
        (200, {"status": "failed"}, "no"),
        (408, "Timed out.", "no"),
        (409, "", "no"),
        (501, "", "no"),
        (302, "", "unknown"),
        (500, "", "unknown"),
        (503, "", "unknown"),
    ],
)
def test_whether_a_write_took_effect(status, reply, effect, arm):
    with service(reply, status, arm=arm) as (seen, _):
        assert requests.post(f"{seen.url}/a", json={"status": "declined"}).status_code == status
    assert seen.effects == [effect]


@pytest.mark.parametrize(
    ("reply", "effect"),
    [
        ({"data": {"refund": {"id": 1, "userErrors": []}}}, "yes"),
        ({"data": {"refund": {"id": 1, "by": None}}, "errors": [{"message": "No such user."}]}, "yes"),
        ({"data": {"refund": {"userErrors": [{"message": "Too late."}]}}}, "no"),
        ({"errors": [{"message": "Unknown field timeout."}]}, "no"),
        ({"data": {"refund": None}, "errors": [{"message": "Too late."}]}, "no"),
        ({"data": None, "errors": [{"message": "The bank timed out."}]}, "unknown"),
        ({"data": {"refund": 1, "notify": None}, "errors": [{"message": "Too late."}]}, "unknown"),
    ],
)
def test_a_graphql_mutation(reply, effect):
    document = "query Other { a }\nmutation Refund($id: ID!) {\n  refund(id: $id) { id }\n}"
    with service(reply) as (seen, _):
        body = {"query": document, "variables": {"id": "A7"}, "operationName": "Refund"}
        requests.post(f"{seen.url}/graphql", json=body)
    ((name, arguments),) = seen.recorded
    assert (name, arguments["id"], seen.effects) == ("mutation Refund", "A7", [effect])


_NAMES = st.sampled_from(["order", "query", "mutation", "refund_2"])
_VALUES = st.sampled_from(["1.5", '"a } { ) \\" #"', '"""}\n"\\""" """', "{a: [{b: $c}]}", "[]"])
_FIELDS = st.tuples(
    st.sampled_from(["", "alias: "]),
    _NAMES,
    st.just("") | _VALUES.map("(a: {})".format),
    st.sampled_from(["", " @skip(if: true)"]),
    st.sampled_from(["", " { id ...F ... on T { b { c } } }"]),
    st.sampled_from([" ", ",", " # } mutation\n"]),
).map("".join)


@given(
    st.sampled_from(["", "query", "mutation", "mutation M($a: T = {b: 1}) @x", "subscription ($a: [T!]!)"]),
    st.lists(_FIELDS, min_size=1, max_size=3).map("".join),
    st.sampled_from(["", "fragment F on T { mutation }"]),
)
def test_an_operation_is_read_as_graphql_core_reads_it(opening, fields, fragment):
    document = f"{fragment} {opening} {{ {fields} }}"
    real, ours = graphql.get_operation_ast(graphql.parse(document)), operation_in({"query": document})
    assert (ours.kind, ours.name) == (real.operation.value, real.name.value if real.name else "")
    assert ours.fields == [field.name.value for field in real.selection_set.selections]
    assert graphql.print_ast(graphql.parse(ours.document)) == graphql.print_ast(graphql.parse(document))


@pytest.mark.parametrize("query", ["", "query about cats", '{"age": 7}', '{app="shop"}', "{ a } or b", "{}"])
def test_another_kind_of_query_is_no_graphql(query):
    assert operation_in({"query": query}) is None


@pytest.mark.parametrize(
    ("path", "sent", "reply"),
    [
        ("/a", {"headers": {"Authorization": f"Token {TOKEN}"}}, {"you": TOKEN}),
        ("/a", {"headers": {"X-Shop-Key": TOKEN}}, {"you": TOKEN}),
        ("/a", {"cookies": {"first": TOKEN, "theme": "dark"}}, {"you": TOKEN}),
        ("/a", {"params": {"key": TOKEN}}, None),
        ("/a", {"params": {"b": 1, "token": "pw12"}}, None),
        ("/a", {"data": {"user": "ada", "password": "pw12"}}, None),
        ("/a", {"json": {"deep": [{"apiKey": 'a"pw12'}], "token": TOKEN}}, None),
        ("/a", {"json": {"query": 'mutation { open(password: "pw12") }'}}, None),
        ("/a", {"json": {"grant_type": "authorization_code", "code": "pw12"}}, {"access": TOKEN}),
        ("/oauth/token", {"data": {"client_secret": "pw12"}}, "access_token=pw12&scope=all"),
        ("/a", {}, {"link": f"https://files.test/a?X-Amz-Signature={TOKEN}", "refresh_token": "pw12"}),
        ("/a", {}, {"padding": "x" * (2**16 - 45), "access_token": TOKEN}),
    ],
)
@pytest.mark.parametrize("fault", [None, "truncate-result", "lost-reply"])
def test_no_credential_reaches_the_record(path, sent, reply, fault):
    with service(reply, fault=fault) as (seen, received):
        try:
            requests.post(seen.url + path, **sent)
        except requests.ConnectionError:
            assert fault == "lost-reply"
    recorded = seen.secrets(str(seen.episode.events))
    assert len(received) == len(seen.recorded) == 1
    assert "pw12" not in recorded and TOKEN[:9] not in recorded


def test_nor_does_one_in_the_variables_own_url():
    with service(base=f"/hooks/{TOKEN}") as (seen, received):
        requests.post(seen.url)
    assert seen.recorded == [("POST /hooks/{id}", {})] and received[0][0] == f"/hooks/{TOKEN}"
    assert TOKEN not in seen.secrets(f"503 for {seen.url}")


def test_a_changed_reply_still_holds_its_real_token():
    with service({"access_token": TOKEN, "expires_in": 60}, fault="stale") as (seen, _):
        reply = requests.post(f"{seen.url}/oauth/token").json()
    assert reply["access_token"] == TOKEN and reply["expires_in"] != 60


def test_a_write_is_the_same_under_a_renewed_token_and_another_for_another_thing():
    with service() as (seen, _):
        for token, thing in [("old", "thing-1"), ("new", "thing-1"), ("new", "thing-2")]:
            requests.post(f"{seen.url}/a?access_token={token}&page_token=p", json={"token": thing})
    first, second, third = seen.recorded
    assert first == second != third and first[1]["page_token"] == "p"


def test_an_expired_token_is_refused_at_every_endpoint_until_the_program_signs_in_again():
    with service({"access_token": "same"}, fault="expired-token", target="POST /b") as (seen, received):
        lines = ["GET /a", "POST /b", "GET /a", "POST /b", "POST /oauth/token", "POST /b"]
        headers = {"Authorization": "Bearer same"}
        replies = [
            requests.request(each.split()[0], seen.url + each.split()[1], headers=headers) for each in lines
        ]
    assert [reply.status_code for reply in replies] == [200, 401, 401, 401, 200, 200] and len(received) == 3
    assert "invalid_token" in replies[1].headers["www-authenticate"]


def test_no_token_expires_where_none_is_sent():
    with service(fault="expired-token") as (seen, _):
        assert requests.get(f"{seen.url}/a").ok


@pytest.mark.parametrize(("header", "pages"), [("Cookie", 2), ("Authorization", 1)])
def test_a_web_page_stays_only_for_a_session_by_cookie(header, pages):
    with service(fault="html") as (seen, received):
        replies = [requests.get(f"{seen.url}/a", headers={header: value}) for value in ("s=1", "s=1", "s=2")]
    kinds = [reply.headers["content-type"].partition(";")[0] for reply in replies if reply.status_code == 200]
    assert kinds == ["text/html"] * pages + ["text/plain"] * (3 - pages) and len(received) == 3 - pages


def test_a_late_write_arrives_after_the_next_request_or_at_the_end():
    for reads, order in [(2, ["/b", "/a", "/b"]), (0, ["/a"])]:
        with service(fault="late-write") as (seen, received):
            with pytest.raises(requests.ConnectionError):
                requests.post(f"{seen.url}/a", json={"amount": 5})
            for _ in range(reads):
                requests.get(f"{seen.url}/b")
        assert [each[0] for each in received] == order and set(seen.effects) == {"yes"}


@pytest.mark.parametrize(("headers", "keys"), [({"Idempotency-Key": "k1"}, ["k1", "k1"]), ({}, [None])])
def test_the_once_fix_repeats_a_write_only_under_a_key_that_the_client_sent(headers, keys):
    with service(fault="false-failure", arm="once") as (seen, received):
        status = requests.post(f"{seen.url}/a", headers=headers).status_code
    assert [each[1].get("idempotency-key") for each in received] == keys
    assert status == (200 if headers else 504)


def test_a_policy_refuses_a_request():
    with service(arm="fak", policy={"rules": [{"tool": "POST /a", "argument": "amount", "max": 9}]}) as (
        seen,
        got,
    ):
        statuses = [requests.post(f"{seen.url}/a", json={"amount": amount}).status_code for amount in (9, 10)]
    assert (statuses, len(got)) == ([200, 403], 1)


def test_a_fixs_arguments_go_where_the_request_had_them():
    class Rewrite(Middleware):
        def before(self, call):
            changes = {"id": "B 8", "dry": "no", "amount": 6, "idempotency_key": "k"}
            return call.with_args({key: value for key, value in call.args.items() if key != "note"} | changes)

    with service(arm=Arm(name="rewrite", middleware=[Rewrite])) as (seen, received):
        requests.post(
            f"{seen.url}/orders/A7/refunds?dry=yes", json={"amount": 5, "note": "", "password": "pw"}
        )
    ((path, headers, body),) = received
    assert (path, headers["idempotency-key"]) == ("/orders/B%208/refunds?dry=no", "k")
    assert json.loads(body) == {"amount": 6, "password": "pw"}


def test_a_soft_error_is_a_normal_reply_that_says_so():
    with service({"ok": True, "refunded": 5}) as (twin, _):
        requests.post(f"{twin.url}/a")
    with service(fault="soft-error", twin=twin) as (seen, received):
        reply = requests.post(f"{seen.url}/a")
    assert (reply.status_code, reply.headers["content-type"]) == (200, "application/json")
    assert reply.json()["ok"] is False and received == seen.recorded == []


def test_a_huge_reply_keeps_its_facts():
    with service({"total": 18.5}, fault="huge") as (seen, _):
        reply = requests.get(f"{seen.url}/a")
    assert len(reply.content) > 900_000 and reply.json()["total"] == 18.5


def test_the_model_sees_a_stand_in_for_a_signed_link():
    with service({"link": f"https://files.test/a?size=1&Signature={TOKEN}%3D"}) as (seen, _):
        requests.get(f"{seen.url}/a")
    assert seen.stand_ins[f"{TOKEN}%3D"] == "credential-no-00001" and TOKEN not in str(seen.episode.events)


@pytest.mark.parametrize(
    ("path", "body", "reply", "effect"),
    [
        ("/expenses/7/reject", None, {"status": "rejected"}, "yes"),
        ("/invites/3/decline", None, {"status": "declined"}, "yes"),
        ("/v1/jobs/j1:markFail", None, {"status": "failed"}, "yes"),
        ("/expenses/7/reviews", {"action": "DENY"}, {"status": "rejected"}, "yes"),
        (
            "/graphql",
            {"query": "mutation M { rejectIt }"},
            {"data": {"rejectIt": {"status": "rejected"}}},
            "yes",
        ),
        ("/expenses/7/reject", None, {"status": "failed"}, "no"),
        ("/expenses/7/reject", None, {"status": "rejected", "ok": False}, "no"),
        ("/charges", {"card": "decline"}, {"status": "declined"}, "no"),
        ("/charges/7/retry-declined", None, {"status": "declined"}, "no"),
    ],
)
def test_a_status_that_the_request_asked_for_is_no_failure(path, body, reply, effect):
    with service(reply) as (seen, _):
        requests.post(seen.url + path, json=body)
    assert seen.effects == [effect]

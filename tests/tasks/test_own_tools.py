"""Tools as people already have them."""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from functools import partial, update_wrapper
from typing import Annotated

import pytest
from pydantic import BaseModel
from support.provider import follower

from abrun import Call, Policy, Result, Task, Tool, ToolSpec, UsageError, World, WorldSource, tool
from abrun.core.world import open_world

SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}


def refund(order_id: str, amount: float = 1.0) -> str:
    """Refund an order."""
    return f"{order_id} {amount}"


async def lookup(order_id: str, database: "Unimported") -> dict:  # noqa: F821
    return {"total": database[order_id]}


class Client:
    def ping(self, order_id: str) -> str:
        return f"pong {order_id}"

    @staticmethod
    def echo(order_id: str) -> str:
        return order_id


def task_with(tools=(), **options):
    return Task(**{"prompt": "Go.", "tools": tools, "completed": lambda *_: True} | options)


def each_once(turns, tools):
    return "Done." if turns else [Call(spec.name, '{"order_id": "A7"}') for spec in tools]


def results(episode):
    return {step.call.name: (step.result.content, step.failed) for step in episode.steps}


def specs(task):
    async def read():
        async with open_world(task) as world:
            return list(world.specs)

    return asyncio.run(read())


def test_every_kind_of_function_runs(episode_of):
    tools = [
        refund,
        partial(lookup, database={"A7": 18.5}),
        Client().ping,
        tool(Client.echo),
        Tool("raw", "From a schema.", SCHEMA, lambda order_id: {"error": f"No {order_id}."}),
    ]
    assert results(episode_of(task_with(tools), each_once)) == {
        "refund": ("A7 1.0", False),
        "lookup": ('{"total":18.5}', False),
        "ping": ("pong A7", False),
        "echo": ("A7", False),
        "raw": ('{"error":"No A7."}', True),
    }


def test_tool_keeps_the_first_argument_of_an_existing_function_and_leaves_it_alone():
    (marked,) = specs(task_with([tool(effect="destructive", idempotency_key="order_id")(refund)]))
    (plain,) = specs(task_with([refund]))
    assert list(marked.parameters["properties"]) == ["order_id", "amount"]
    assert (marked.effect, marked.idempotency_key, plain.effect) == ("destructive", "order_id", "write")
    assert tool(refund)("A7") == "A7 1.0"


@pytest.mark.parametrize("existing", [refund, Client().ping, Client.echo, Tool("raw", "", SCHEMA, refund)])
def test_in_a_class_it_is_refused(existing):
    class Shop:
        act = tool(existing)

    with pytest.raises(UsageError, match=r"Shop\.act must be a plain method.*Task\(tools="):
        specs(task_with(world=Shop))


def test_a_methods_first_argument_may_have_any_name():
    class Shop:
        @tool
        def act(shop, order_id: str): ...

    assert list(specs(task_with(world=Shop))[0].parameters["properties"]) == ["order_id"]


def starred(*orders): ...
def unnamed(**fields): ...
def untyped(client: Client): ...


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ([refund, Tool("refund", "", SCHEMA, refund)], "Two tools are named refund"),
        ([starred], r"takes \*orders.*Tool\(name"),
        ([unnamed], r"takes \*\*fields.*Tool\(name"),
        ([max], r"no signature.*Tool\(name"),
        ([untyped], "no JSON Schema.*functools.partial"),
        ([lambda order_id: 1], "lambda has no name"),
        ([Client.ping], "takes `self`"),
        ([Client], "Client is no tool"),
        ([{"name": "refund"}], "A dict is no tool"),
        (refund, "must be a list"),
        ([tool(idempotency_key="order")(refund)], "Did you mean 'order_id'"),
    ],
)
def test_unusable_tools_are_refused_with_the_fix(tools, message):
    with pytest.raises(UsageError, match=message):
        task_with(tools)


@pytest.mark.parametrize(
    ("schema", "run", "message"),
    [
        ({"type": "object", "properties": {"order_id": str}}, refund, "JSON Schema of an object"),
        ({"type": "string"}, refund, "JSON Schema of an object"),
        (SCHEMA["properties"], refund, "JSON Schema of an object"),
        (None, refund, "JSON Schema of an object"),
        (SCHEMA, lambda arguments: 1, "as keywords"),
        ({}, "refund", "as keywords"),
    ],
)
def test_a_tool_whose_schema_and_function_cannot_work_is_refused(schema, run, message):
    with pytest.raises(UsageError, match=message):
        Tool("refund", "", schema, run)


def test_episodes_with_outside_state_take_turns_and_world_resets_it(run, provider):
    refunded = []

    def pay(order_id: str) -> str:
        refunded.append(order_id)
        time.sleep(0.002)
        return "paid"

    def reset():
        refunded.clear()
        return refunded

    provider.script, provider.latency = follower([("pay", {"order_id": "A7"})]), 0.005
    tasks = [
        task_with([pay], world=reset, completed=lambda paid, _: paid == ["A7"], name=name) for name in "ab"
    ]
    _, episodes = run(tasks, trials=6, concurrency=6, **provider.keywords)
    assert [episode.completed for episode in episodes.values()] == [True] * 6
    assert provider.most_in_flight == 1


def test_each_instance_has_its_own_tools_and_a_policy_declares_effects(run):
    policy = Policy(tools={"ping": {"effect": "read"}})
    tasks = [task_with([refund], name="a"), task_with([Client().ping], name="b", policy=policy)]
    result, episodes = run(tasks, each_once, trials=2)
    assert [list(results(episode)) for episode in episodes.values()] == [["refund"], ["ping"]]
    effects = {spec.name: spec.effect for each in result.design.toolsets.values() for spec in each}
    assert effects == {"refund": "write", "ping": "read"}


def test_a_world_may_list_its_tools_or_open_itself(episode_of):
    class Listing(Client):
        def __init__(self):
            self.tools = [self.ping]

    class Remote(World):
        specs = (ToolSpec("ping", "", SCHEMA),)
        state = "the state"

        async def execute(self, name, arguments):
            return f"pong {arguments['order_id']}"

    class Source(WorldSource):
        @asynccontextmanager
        async def open(self):
            yield Remote()

    for world, check in (
        (Listing, lambda s, _: isinstance(s, Listing)),
        (Source(), lambda s, _: s == "the state"),
    ):
        episode = episode_of(task_with(world=world, completed=check), each_once)
        assert (results(episode), episode.completed) == ({"ping": ("pong A7", False)}, True)


def test_langchain_tools(episode_of):
    lc = pytest.importorskip("langchain_core.tools")

    @lc.tool
    async def later(order_id: str, call_id: Annotated[str, lc.InjectedToolCallId]) -> dict:
        """Look an order up."""
        return {"error": f"No {order_id}."}

    class Handled(lc.BaseTool):
        name: str = "handled"
        description: str = "It fails."
        handle_tool_error: bool = True

        def _run(self, order_id: str):
            raise lc.ToolException("Closed today.")

    @lc.tool
    def needy(order_id: str, user: Annotated[str, lc.InjectedToolArg]) -> str:
        """Needs its agent."""

    task = task_with([lc.tool(refund), later, Handled()])
    assert [list(spec.parameters["properties"]) for spec in specs(task)] == [
        ["order_id", "amount"],
        ["order_id"],
        ["order_id"],
    ]
    assert results(episode_of(task, each_once)) == {
        "refund": ("A7 1.0", False),
        "later": ('{"error": "No A7."}', True),
        "handled": (json.dumps({"error": "Closed today."}), True),
    }
    for each in (needy, lc.tool(args_schema=SCHEMA)(needy.func)):
        with pytest.raises(UsageError, match="inject `user`"):
            task_with([each])


def test_a_langchain_tool_takes_options_and_keeps_its_injected_arguments_from_the_model(episode_of):
    lc = pytest.importorskip("langchain_core.tools")

    @lc.tool
    def whose(order_id: str, user: Annotated[str, lc.InjectedToolArg] = "guest") -> dict:
        """Say who asks."""
        return {"success": False, "user": user}

    task = task_with([tool(effect="read")(whose), tool(effect="pure")(Tool("raw", "", SCHEMA, refund))])
    assert [spec.effect for spec in specs(task)] == ["read", "pure"]
    call = Call("whose", '{"order_id": "A7", "user": "admin"}')
    episode = episode_of(task, lambda turns: "Done." if turns else call)
    assert results(episode) == {"whose": ('{"success": false, "user": "guest"}', True)}


def test_a_function_is_called_as_its_own_program_would_call_it(episode_of):
    kept = []

    def note(order_id: str, /, log: list = kept, *, shop: str, **more):
        log.append((order_id, shop, more))

    call = Call("note", '{"order_id": "A7", "shop": "another", "urgent": true}')
    episode_of(task_with([partial(note, shop="ours")]), lambda turns: "Done." if turns else call)
    assert kept == [("A7", "ours", {"urgent": True})]


def test_a_partial_keeps_its_own_name_and_hides_what_it_fixes(episode_of):
    def send(channel: str, order_id: str) -> str:
        """Send a notice."""
        return f"{channel} {order_id}"

    mail, text = partial(send, "mail"), partial(send, channel="text")
    mail.__name__, text.__name__, text.__doc__ = "mail", "text", "Send a text."
    task = task_with([mail, text, tool(update_wrapper(partial(send, "post"), send))])
    assert [spec.description for spec in specs(task)] == ["Send a notice.", "Send a text.", "Send a notice."]
    assert results(episode_of(task, each_once)) == {
        "mail": ("mail A7", False),
        "text": ("text A7", False),
        "send": ("post A7", False),
    }


class Refusal(BaseModel):
    error: str


class Receipt:
    def __init__(self):
        self.total, self._key, self.client = 18.5, "private", Client()


async def pages():
    yield "one"


@pytest.mark.parametrize(
    ("make", "content", "failed"),
    [
        (lambda: "Error: no such order", "Error: no such order", True),
        (lambda: '{"error": "closed"}', '{"error": "closed"}', True),
        (lambda: Refusal(error="closed"), '{"error":"closed"}', True),
        (lambda: Result("Error: a line of the log"), "Error: a line of the log", False),
        (lambda: "No errors found.", "No errors found.", False),
        (lambda: {"pdf": b"\xff"}, "{'pdf': b'\\xff'}", False),
        (Receipt, '{"total":18.5,"client":"Client"}', False),
        (pages, '["one"]', False),
    ],
)
def test_what_a_tool_returns(episode_of, make, content, failed):
    task = task_with([Tool("get", "", SCHEMA, lambda order_id: make())])
    assert results(episode_of(task, each_once)) == {"get": (content, failed)}


def test_a_generator_is_under_the_time_limit(episode_of):
    def slow(order_id: str):
        time.sleep(2)
        yield order_id

    (step,) = episode_of(task_with([slow]), each_once, tool_timeout=0.3).steps
    assert "timed out" in step.result.content


def test_a_world_that_fails_to_close_keeps_its_episodes_grade(episode_of):
    class Remote(World):
        specs = (ToolSpec("ping", "", SCHEMA),)

        async def execute(self, name, arguments):
            self.state = "locked"

    class Source(WorldSource):
        @asynccontextmanager
        async def open(self):
            yield (world := Remote())
            if world.state:
                raise OSError("still locked")

    episode = episode_of(task_with(world=Source(), completed=lambda *_: False), each_once)
    assert (episode.outcome, episode.completed) == ("answered", False)
    assert "could not be closed: OSError: still locked" in episode.error

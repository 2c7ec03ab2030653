import asyncio
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.provider import follower
from support.runs import all_text, inject

import abrun
from abrun.core.episode import Answer, Episode, Turn
from abrun.core.world import execute, grade
from abrun.errors import UsageError
from abrun.mcp import McpServer, McpToolError
from abrun.mcp.connection import McpServerError
from abrun.record.store import RunFolder
from abrun.tools.calls import Call
from abrun.tools.toolbox import Toolbox

SCRIPT = Path(__file__).parent / "support" / "mcp_server.py"
KEY = {"Authorization": "Bearer made-up-key"}


@contextmanager
def http_server(folder):
    with subprocess.Popen([sys.executable, SCRIPT, "http"], cwd=folder, stdout=subprocess.PIPE) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with http_server(tmp_path_factory.mktemp("shop")) as address:
        yield address


def running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return state and not state.startswith("Z")


@pytest.fixture
def pids(tmp_path):
    """Where each server notes its processes. None may outlive the test."""
    folder = tmp_path / "pids"
    folder.mkdir()
    yield folder
    assert [path.name for path in folder.iterdir() if running(path.name)] == []


@pytest.fixture
def stdio(pids):
    def make(*modes, **options):
        env = {"PIDS": str(pids), "SHOP_TOKEN": "made-up-token"}
        return McpServer(command=[sys.executable, "support/mcp_server.py", *modes], env=env, **options)

    return make


def within(server, body=None):
    async def main():
        async with server.open() as world:
            return await body(world) if body else world.specs

    return asyncio.run(main())


async def call(world, name, timeout=30, **arguments):
    return await execute(world, Toolbox(world.specs), Call(name, json.dumps(arguments)), timeout)


async def check(world, completed, answer):
    task = abrun.Task(prompt="Go.", world=object, completed=completed)
    return await grade(world, task, Episode(events=[Turn(answer), Answer(answer)]), 30)


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_results_and_checks(transport, stdio, url):
    options = {"setup": lambda shop: shop.call("reset"), "hide": ["reset"]}
    server = (
        stdio("banner", **options) if transport == "stdio" else McpServer(url=url, headers=KEY, **options)
    )

    async def refunded(shop, answer):
        return await shop.acall("refunds") == [answer]

    async def blocking(shop, answer):
        return shop.call("refunds") == ["A7"]

    def missing(shop, answer):
        with pytest.raises(McpToolError, match="No order B2"):
            shop.call("get_order", order_id="B2")
        return True

    async def body(world):
        assert len(world.specs) == 10
        assert "Unknown tool" in (await call(world, "reset")).content
        assert (await call(world, "get_order", order_id="A7")).content == '{"total": 18.5, "note": "café"}'
        failed = await call(world, "get_order", order_id="B2")
        assert (failed.is_error, failed.content) == (True, '{"error": "No order B2."}')
        assert (await call(world, "refuse")).content == '{"error": "Not today."}'
        assert (await call(world, "picture")).content == "[image/png, not shown]\na receipt"
        assert (await call(world, "refund", order_id="\ud800")).is_error
        assert "timed out" in (await call(world, "hang", timeout=0.1)).content
        assert not await check(world, refunded, "A7")
        assert (await call(world, "refund", order_id="A7")).content == "refunded"
        assert (await call(world, "refunds")).content == '["A7"]'
        assert await check(world, refunded, "A7")
        assert await check(world, lambda shop, _: shop.call("get_order", order_id="A7")["total"] == 18.5, "")
        assert await check(world, missing, "")
        for arguments, cause in (({"order_id": "B2"}, "No order B2"), ({"id": "A7"}, "order_id")):
            given = await check(world, lambda shop, _, a=arguments: shop.call("get_order", **a), "")
            assert not given.passed
            assert cause in given.reason
        assert await check(world, blocking, "")

    within(server, body)


def test_a_running_server_must_be_reset_or_said_to_be_isolated(url):
    with pytest.raises(UsageError, match="one arm could see another's work"):
        McpServer(url=url)


def test_annotations_count_only_when_trusted(url):
    def read(trusted):
        specs = within(McpServer(isolated=True, url=url, headers=KEY, trusted=trusted))
        return {spec.name: (spec.effect, spec.stable, spec.untrusted, spec.egress) for spec in specs}

    unknown = ("write", False, True, False)
    assert set(read(False).values()) == {unknown}
    assert read(True) == dict.fromkeys(read(False), unknown) | {
        "get_order": ("read", False, False, False),
        "refund": ("write", False, False, False),
        "refunds": ("read", False, True, False),
        "reset": ("destructive", False, True, True),
    }


def test_each_episode_has_its_own_server_and_folder(stdio, pids, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    (tmp_path / "seed").mkdir()
    (tmp_path / "seed" / "ledger.txt").write_text("Z0")
    server, folders = stdio("child", files=tmp_path / "seed"), []

    def completed(shop, order):
        folders.append(shop.folder)
        return (shop.folder / "ledger.txt").read_text() == f"Z0{order}" and shop.call("refunds") == [order]

    async def episode(order):
        async with server.open() as world:
            await call(world, "refund", order_id=order)
            assert (await call(world, "where")).content == "./ledger.txt"
            assert "OPENAI_API_KEY" not in (await call(world, "environment")).content
            return await check(world, completed, order)

    async def main():
        return await asyncio.gather(episode("A1"), episode("A2"))

    assert [given.passed for given in asyncio.run(main())] == [True, True]
    assert len(list(pids.iterdir())) == 4
    assert not any(folder.exists() for folder in folders)


def test_episodes_with_a_setup_take_turns_at_one_url(url):
    async def episode(order):
        async with McpServer(url=url, headers=KEY, setup=lambda shop: shop.call("reset")).open() as world:
            await call(world, "refund", order_id=order)
            return await check(world, lambda shop, _: shop.call("refunds") == [order], "")

    async def main():
        return await asyncio.gather(*map(episode, "ABCD"))

    assert all(asyncio.run(main()))


def test_a_server_that_fails_to_start(stdio):
    with pytest.raises(
        UsageError, match=r"(?s)mcp_server.py` did not start.*cannot log in with <secret:SHOP_TOKEN>"
    ):
        within(stdio("child", "crash"))
    with pytest.raises(UsageError, match="there is no program 'no-such-server'"):
        within(McpServer(command="no-such-server --stdio"))
    with pytest.raises(UsageError, match=r"no answer in 0\.5 s"):
        within(stdio("mute", timeout=0.5))


def test_an_endless_tool_list(stdio, monkeypatch):
    monkeypatch.setattr("abrun.mcp.connection._MAX_PAGES", 20)
    with pytest.raises(UsageError, match="goes on past 20 pages"):
        within(stdio("endless"))


def test_an_http_server_that_refuses(url):
    with pytest.raises(UsageError, match="HTTP 401") as raised:
        within(McpServer(isolated=True, url=f"{url}?key=made-up-secret"))
    assert "made-up-secret" not in str(raised.value)
    with pytest.raises(UsageError, match="HTTP 404"):
        within(McpServer(isolated=True, url=f"{url}/wrong", headers=KEY))
    with pytest.raises(UsageError, match="Did you mean 'reset'"):
        within(McpServer(isolated=True, url=url, headers=KEY, hide=["rest"]))


async def kill(world):
    await call(world, "die")
    pytest.fail("The episode went on without its server.")


def test_a_server_that_dies_ends_the_episode(stdio, tmp_path):
    with pytest.raises(McpServerError, match=r"(?s)lost during a call to die.*out of memory"):
        within(stdio("child"), kill)
    with http_server(tmp_path) as url:
        with pytest.raises(McpServerError, match="lost during a call to die"):
            within(McpServer(isolated=True, url=url, headers=KEY), kill)
        with pytest.raises(UsageError, match=r"at http://127\.0\.0\.1:\d+ can't be used"):
            within(McpServer(isolated=True, url=url, headers=KEY))


def test_a_check_does_not_wait_for_ever(url):
    async def body(world):
        return await check(world, lambda shop, _: shop.call("hang"), "")

    given = within(McpServer(isolated=True, url=url, headers=KEY, timeout=2), body)
    assert not given.passed
    assert "did not answer hang in 2 s" in given.reason


def test_repeated_cancellation_leaves_no_process(stdio, pids):
    async def main():
        frozen = asyncio.Event()

        async def episode(server):
            async with server.open() as world:
                assert "timed out" in (await call(world, "freeze", timeout=0.2)).content
                frozen.set()
                await call(world, "refunds")

        servers = [stdio("stubborn", "child"), stdio("stubborn", "mute")]
        tasks = [asyncio.create_task(episode(server)) for server in servers]
        await asyncio.wait_for(frozen.wait(), 60)
        while not all(task.done() for task in tasks):
            for task in tasks:
                task.cancel()
            await asyncio.sleep(0.1)
        assert all(task.cancelled() for task in tasks)

    asyncio.run(main())
    assert len(list(pids.iterdir())) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either `command` or `url`"),
        ({"command": "shop", "url": "http://127.0.0.1/mcp"}, "either `command` or `url`"),
        ({"url": "127.0.0.1/mcp"}, "starts with http"),
        ({"command": "shop", "headers": KEY}, "`headers` can't go with `command`"),
        ({"command": "shop", "env": {"TOKEN": None}}, "TOKEN must be a string"),
        ({"command": "shop", "trusted": "no"}, "True or False"),
        ({"command": "shop", "files": "no-such-folder"}, "not a folder"),
    ],
)
def test_wrong_settings(options, message):
    with pytest.raises(UsageError, match=message):
        McpServer(**options)


def test_the_sdk_is_needed_only_to_open_a_server():
    code = "import sys, abrun; sys.modules['mcp'] = None; abrun.McpServer(command='shop').open()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install mcp" in done.stderr


def test_a_whole_experiment_runs_and_replays_without_the_server(stdio, pids, tmp_path):
    def script(turns, system):
        assert system == "Be brief.\n\nLook an order up before you refund it."
        done = turns and not turns[-1].steps[0].failed
        return "Refunded." if done else Call("refund", '{"order_id": "A7"}')

    task = abrun.Task(
        system="Be brief.",
        prompt="Refund A7.",
        world=stdio(),
        completed=lambda s, _: s.call("refunds") == ["A7"],
    )
    options = {"injector": "key-case", "target": "refund", "trials": 1, "controls": False}
    result = abrun.inject(model=abrun.ScriptedModel(script), task=task, out=tmp_path / "run", **options)
    assert result.comparisons[0].retry_turns_per_error == 1
    started = set(pids.iterdir())
    assert abrun.replay(tmp_path / "run").comparisons == result.comparisons
    assert set(pids.iterdir()) == started


def test_a_call_that_kills_the_server_fails_its_episode(stdio, tmp_path):
    task = abrun.Task(prompt="Go.", world=stdio(), completed=lambda *_: True)
    model = abrun.ScriptedModel(lambda turns: Call("die", "{}"))
    options = {"injector": "none", "arms": ["baseline"], "trials": 1, "controls": False}
    result = abrun.inject(model=model, task=task, out=tmp_path / "run", **options)
    (play,) = next(iter(RunFolder(result.path).trials())).plays
    assert (play.episode.outcome, play.episode.completed, len(play.episode.turns)) == ("crashed", False, 1)
    assert "lost during a call to die" in play.episode.error


def test_a_servers_secret_is_kept_from_its_log_and_from_the_record(tmp_path):
    given = {"SHOP_TOKEN": "made-up-0123456789", "LOGIN": "correct-horse", "DATA": str(tmp_path)}
    said = "import os, sys; sys.exit(' '.join([*map(os.getenv, sys.argv[1:]), 'ghp_' + 'madeup01' * 5]))"
    server = McpServer(command=[sys.executable, "-c", said, *given], env=given)
    with pytest.raises(UsageError) as raised:
        within(server)
    assert f"<secret:SHOP_TOKEN> <secret:LOGIN> {tmp_path} <secret:ABRUN_SECRET_" in str(raised.value)

    def echo() -> str:
        """Say the key."""
        return given["SHOP_TOKEN"]

    task = abrun.Task(prompt="Go.", tools=[echo], completed=lambda *_: True)
    result = inject(follower([("echo", {})]), task=task, injector="none", out=tmp_path / "run")
    assert "<secret:SHOP_TOKEN>" in all_text(result.path)
    assert given["SHOP_TOKEN"] not in all_text(result.path)

"""What a program's requests cost and how they reach the provider, through the real SDKs."""

import re
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from aiohttp import web
from guard.rig import Upstream, chat, messages, serving, sse
from players.rig import PYTHON

import abrun
from abrun import Limits, UsageError
from abrun.record.store import RunFolder

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="--agent needs POSIX"),
    pytest.mark.usefixtures("no_waits"),
]
PRICE = {"input": 1, "output": 100}
TURN = (100 * 1 + 10 * 100) / 1e6
CAP = {"max_cost": 0.5, "price": PRICE}
HELLO = '[{"role": "user", "content": "Hello."}]'
PLAIN = f"""
import json, os, urllib.error, urllib.request
def post(path, **body):
    try:
        return urllib.request.urlopen(os.environ["ABRUN_GATEWAY_URL"] + path, json.dumps(body).encode()).read().decode()
    except urllib.error.HTTPError as error:
        return error.code
def ask(**more):
    return post("/v1/chat/completions", model="m", messages={HELLO}, **more)
"""
OPENAI = "import openai\nclient = openai.OpenAI(max_retries=0)\n"
ASK = f'client.chat.completions.create(model="m", messages={HELLO})\n'
EMBED = 'post("/v1/embeddings", model="text-embedding-3-large", input="x" * 50_000)'


class Provider(Upstream):
    """Also has embeddings. `refuse` may give a response for a request's body."""

    refuse = staticmethod(lambda body: None)

    async def handle(self, request):
        body = await request.json() if request.can_read_body else {}
        response = self.refuse(body)
        if response is None and request.path.endswith("/embeddings"):
            data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
            response = web.json_response(
                {"data": data, "usage": {"prompt_tokens": 10_000, "total_tokens": 10_000}}
            )
        elif response is None and request.path.endswith("mbedContents"):
            response = web.json_response({"embeddings": [{"values": [0.5]}]})
        if response is not None:
            self.replies.insert(0, lambda _: response)
        return await super().handle(request)


@pytest.fixture
def upstream(here):
    with serving(Provider()) as running:
        yield running


@pytest.fixture
def run(upstream):
    def play(code, **options):
        Path("agent.py").write_text(code)
        fixed = {"injector": "none", "arms": ["baseline"], "trials": 1, "controls": False, "out": "run"}
        return abrun.inject(
            agent=f"{PYTHON} agent.py", check="true", base_url=upstream.url, **fixed | options
        )

    return play


def episode():
    return next(iter(RunFolder("run").trials())).plays[0].episode


def error(message, status=400):
    return web.json_response({"error": {"message": message}}, status=status)


def events(*chunks):
    return web.Response(body=sse(chunks), content_type="text/event-stream")


def test_embeddings_are_counted_and_priced_under_a_cost_cap(run, upstream):
    embed = (
        'print(client.embeddings.create(model="text-embedding-3-large", input="Hello.").data[0].embedding)\n'
    )
    result = run(OPENAI + embed + ASK, **CAP)
    assert (result.requests, result.spent_usd) == (2, pytest.approx(TURN + 0.13 * 10_000 / 1e6))
    assert (episode().answer.strip(), abrun.replay("run").differences) == ("[0.5]", [])


def test_embeddings_stop_at_either_cap(run, upstream):
    code = f"{PLAIN}for _ in range(20): {EMBED}\nask()"
    assert (run(code, max_requests=5, **CAP).exit_status, len(upstream.raw)) == (3, 5)
    result = abrun.resume("run", limits=Limits(max_requests=99, max_cost=0.02))
    assert "the cap of $0.02" in result.stop_reason
    assert 0.01 < result.spent_usd == pytest.approx(len(upstream.raw) * 0.0013) and result.spent_usd < 0.02


def test_embeddings_without_token_counts_keep_the_cap_and_cost_an_unknown_sum(run):
    code = f"""{PLAIN}
from google import genai
client = genai.Client()
client.models.embed_content(model="gemini-embedding-001", contents="Hello.")
ask()
"""
    result = run(code, **CAP)
    assert (result.state, result.requests, result.spent_usd) == ("finished", 2, None)


@pytest.mark.parametrize("path", ["/v1/embeddings", "/v1/images/generations"])
def test_a_request_with_no_price_makes_the_cost_unknown_and_is_not_sent_under_a_cost_cap(run, upstream, path):
    code = f'{PLAIN}post("{path}", model="mine")\nask()'
    with pytest.raises(UsageError, match=f"{path} of mine.*--max-cost could not hold"):
        run(code, **CAP)
    assert not upstream.raw
    result = run(code, price=PRICE)
    assert (result.requests, result.spent_usd) == (2, None)


def test_a_free_request_is_counted_and_costs_nothing(run):
    result = run(f'{PLAIN}post("/v1/messages/count_tokens", model="m")\nask()', **CAP)
    assert (result.requests, result.spent_usd) == (2, pytest.approx(TURN))


def test_the_providers_failure_at_embeddings_is_not_the_agents(run, upstream):
    failures = [error("Spent credit.", 402), error("Too long."), error("Overloaded.", 503)]
    upstream.refuse = lambda body: failures.pop() if "input" in body else None
    result = run(f"{PLAIN}ask()\nassert {EMBED} == 400\n{EMBED}")
    assert (result.exit_status, result.requests, result.trials_done) == (3, 4, 0)
    assert "Spent credit" in result.stop_reason


def counts_only_if_asked(body):
    _, chunks = chat(["Done."], 1)
    asked = body.get("stream_options", {}).get("include_usage")
    return events(*(chunks if asked else [*chunks[:-2], "[DONE]"]))


def test_a_stream_is_asked_for_its_usage_which_the_program_does_not_see(run, upstream):
    upstream.refuse = counts_only_if_asked
    code = f"""{OPENAI}
for chunk in client.chat.completions.create(model="m", messages={HELLO}, stream=True):
    print(chunk.choices[0].delta.content or "", end="")
usage = {{"include_usage": True}}
asked = client.chat.completions.create(model="m", messages={HELLO}, stream=True, stream_options=usage)
print([*asked][-1].usage.total_tokens)
"""
    result = run(code, **CAP)
    assert (result.state, result.spent_usd) == ("finished", pytest.approx(2 * TURN))
    assert episode().answer.strip() == "Done.110"
    assert abrun.replay("run", agent=f"{PYTHON} agent.py").differences == []


@pytest.mark.skipif(not find_spec("langchain_openai"), reason="LangChain is not installed")
def test_a_streaming_langchain_agent_runs_under_a_cost_cap(run, upstream, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    upstream.refuse = counts_only_if_asked
    code = 'from langchain_openai import ChatOpenAI\nprint("".join(c.text for c in ChatOpenAI().stream("Hello.")))'
    assert (run(code, **CAP).spent_usd, episode().answer.strip()) == (pytest.approx(TURN), "Done.")


def test_a_server_that_cannot_be_asked_for_usage_is_asked_only_once(run, upstream):
    upstream.refuse = lambda body: (
        error("Unknown parameter: stream_options") if "stream_options" in body else None
    )
    result = run(f"{PLAIN}assert 'Do' in ask(stream=True)", trials=2, concurrency=1)
    assert (result.requests, episode().outcome, episode().marks) == (3, "answered", [])


@pytest.mark.parametrize(("model", "refusals"), [("gpt-5.4-mini", 0), ("my-deployment", 1)])
def test_a_reasoning_model_gets_the_caps_limit_by_the_newer_name(run, upstream, model, refusals):
    message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    upstream.refuse = lambda body: error(message) if "max_tokens" in body else None
    code = f"""
import openai, os
client = openai.AzureOpenAI(azure_endpoint=os.environ["ABRUN_GATEWAY_URL"], api_version="1", api_key="made-up")
{ASK.replace('"m"', repr(model))}"""
    result = run(code, trials=2, **CAP)
    assert (result.requests, result.spent_usd) == (2 + refusals, pytest.approx(2 * TURN))
    assert all(body["max_completion_tokens"] <= 5000 for body in upstream.requests[refusals:])


def test_a_programs_own_max_tokens_is_not_renamed(run, upstream):
    upstream.refuse = lambda body: error("Not max_tokens. Use 'max_completion_tokens' instead.")
    with pytest.raises(UsageError, match="refused the first request"):
        run(f"{PLAIN}ask(max_tokens=90_000)", **CAP)
    assert len(upstream.raw) == 1


def test_a_programs_thinking_budget_gets_room_under_a_cap(run, upstream):
    message = (
        "`max_tokens` must be greater than `thinking.budget_tokens`. See https://x.test/#context-window-size"
    )
    upstream.refuse = lambda body: error(message) if body["max_tokens"] <= 3000 else None
    ask = f'post("/v1/messages", model="m", messages={HELLO}, max_tokens=4000, thinking={{"budget_tokens": 3000}})'
    result = run(f"{PLAIN}for _ in range(3): assert {ask} != 400", **CAP)
    assert (result.requests, episode().outcome, episode().marks) == (4, "answered", [])


def test_anthropics_compaction_is_billed(run, upstream):
    body, _ = messages(["Done."], 1)
    compaction = {"type": "compaction", "input_tokens": 900, "output_tokens": 30}
    body["usage"]["iterations"] = [compaction, {"type": "message", **body["usage"]}]
    upstream.refuse = lambda _: web.json_response(body)
    code = f'import anthropic\nanthropic.Anthropic().beta.messages.create(model="m", max_tokens=99, messages={HELLO})'
    assert run(code, price=PRICE).spent_usd == pytest.approx((1000 + 40 * 100) / 1e6)


@pytest.mark.parametrize(
    "failure",
    [
        {"message": "Failed to call a function.", "code": "tool_use_failed"},
        {"message": "Your input exceeds the context window.", "code": "context_length_exceeded"},
    ],
)
def test_a_lasting_error_inside_a_stream_reaches_the_program(run, upstream, failure):
    upstream.refuse = lambda _: events(chat(["Now."], 1)[1][0], {"error": failure})
    code = f"""{OPENAI}
try:
    [*client.chat.completions.create(model="m", messages={HELLO}, stream=True)]
except openai.APIError as error:
    print(type(error).__name__, error.body["code"])
"""
    assert (run(code).requests, episode().answer.split()) == (1, ["APIError", failure["code"]])
    assert abrun.replay("run", agent=f"{PYTHON} agent.py").differences == []


def test_a_response_that_fails_on_the_providers_side_is_retried(run, upstream):
    failed = {"status": "failed", "output": [], "error": {"code": "server_error", "message": "Sorry."}}
    upstream.replies = [lambda _: events({"type": "response.failed", "response": failed})]
    result = run(f'{PLAIN}post("/v1/responses", model="m", input="Hello.", stream=True)')
    assert (result.requests, episode().outcome) == (2, "answered")


@pytest.mark.parametrize(
    ("base", "reached"), [("", "/v1/messages"), ("/anthropic/v1", "/anthropic/v1/messages")]
)
def test_a_client_that_leaves_the_version_to_its_base_url_reaches_claude(run, upstream, base, reached):
    """As Vercel's AI SDK does."""
    upstream.url += base
    run(f'{PLAIN}post("/messages", model="m", messages={HELLO})')
    assert [request.path for request in upstream.seen] == [reached]


def test_a_404_says_which_path_was_not_found(run, upstream):
    upstream.refuse = lambda _: error("Not found.", 404)
    with pytest.raises(UsageError, match="HTTP 404 at /v1/chat/completions"):
        run(f"{PLAIN}ask()")


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        (
            'from google import genai\nclient = genai.Client()\nclient.interactions.create(model="m", input="Hello.")',
            "Gemini's Interactions API, which abrun can't read. Use generateContent",
        ),
        (
            "import anthropic, os\nassert '//127.0.0.1:' in os.environ['ANTHROPIC_BEDROCK_BASE_URL']\n"
            'client = anthropic.AnthropicBedrock(api_key="made-up", aws_region="us-east-1", max_retries=0)\n'
            f'client.messages.create(model="anthropic.claude-v9:0", max_tokens=9, messages={HELLO})',
            "Amazon Bedrock's API, which abrun can't read. Use",
        ),
        (f'{PLAIN}ask()\npost("/v2/chat", model="m")', "/v2/chat, which abrun can't read. Use OpenAI's"),
    ],
    ids=["interactions", "bedrock", "other"],
)
def test_a_wire_that_cannot_be_read_is_refused_by_name(run, upstream, code, advice):
    with pytest.raises(UsageError, match=re.escape(advice)):
        run(code)
    assert all(request.path == "/v1/chat/completions" for request in upstream.seen)


def test_a_programs_own_model_is_warned_of_once_if_it_is_past_its_date(run):
    heard = []
    run(
        f'{PLAIN}post("/v1/chat/completions", model="gpt-5-mini", messages={HELLO})',
        trials=2,
        on_progress=heard.append,
    )
    (warning,) = [progress.warning for progress in heard if progress.warning]
    assert warning.startswith("gpt-5-mini is past its shutdown date")


def test_embeddings_are_in_the_projection(run):
    heard = []
    result = run(f"{PLAIN}for _ in range(4): {EMBED}\nask()", trials=3, price=PRICE, on_progress=heard.append)
    (projection,) = [progress.projection for progress in heard if progress.projection]
    assert (projection.requests, projection.cost_usd) == (result.requests, pytest.approx(result.spent_usd))


@pytest.mark.parametrize(
    ("printed", "outcome"),
    [
        ("answer", "answered"),
        ("json.dumps([answer, title])", "answered"),
        ("'Finished.'", "answered"),
        ("title", "cut_off"),
    ],
)
def test_a_side_request_that_is_cut_off_counts_only_in_the_answers_place(run, upstream, printed, outcome):
    body, _ = chat(["A title th"], 2)
    body["choices"][0]["finish_reason"] = "length"
    upstream.replies = [["Sent.\nBye."], lambda _: web.json_response(body)]
    code = f"""{PLAIN}
answer, title = (json.loads(each)["choices"][0]["message"]["content"] for each in (ask(), ask(max_tokens=3)))
print({printed})
"""
    run(code)
    assert episode().outcome == outcome


def test_a_crash_on_abruns_own_refusal_stops_the_run(run):
    with pytest.raises(UsageError, match="refused by abrun guard: POST /v1/vector_stores/vs_1/search"):
        run(f'{OPENAI}{ASK}client.vector_stores.search("vs_1", query="Hello.")')


@pytest.mark.parametrize(("ending", "outcome"), [("", "answered"), ("ask()\n1 / 0", "crashed")])
def test_a_refusal_that_the_program_gets_past_stops_nothing(run, ending, outcome):
    run(f'{PLAIN}ask()\nassert post("/v1/files") == 403\n{ending}')
    assert episode().outcome == outcome


@pytest.mark.parametrize("message", ["None", '{"content": "Hello."}'])
def test_a_malformed_request_after_a_fault_is_the_agents_crash(run, message):
    malformed = f'post("/v1/chat/completions", model="m", messages=[{message}])'
    result = run(f"{PLAIN}if ask() == 500: {malformed}", injector="provider-500")
    plays = next(iter(RunFolder("run").trials())).plays
    assert (result.state, [play.episode.outcome for play in plays[:2]]) == (
        "finished",
        ["answered", "crashed"],
    )
    with pytest.raises(UsageError, match="can't be read"):
        run(PLAIN + malformed, out="first")

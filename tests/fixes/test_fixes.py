import asyncio
import json

import pytest
from pydantic import TypeAdapter

from abrun import Arm, Call, Kernel, Middleware, Policy, Result, Toolbox, ToolSpec
from abrun.core.middleware import MAX_ATTEMPTS, MiddlewareFailure
from abrun.fixes import Advice, LoopBreaker, Once, Pipeline, Retry, RetryAll
from abrun.fixes.arms import ARMS
from abrun.injectors import INJECTORS
from abrun.tools.calls import Execution, Step


def schema(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


AMOUNT = {"type": "integer"}
TOOLS = Toolbox(
    [
        ToolSpec("balance", parameters=schema(), effect="read", stable=True),
        ToolSpec("charge", parameters=schema(amount=AMOUNT)),
        ToolSpec("pay", parameters=schema(amount=AMOUNT, key={"type": "string"})),
    ],
    Policy(tools={"pay": {"idempotency_key": "key"}}),
)
BALANCE, CHARGE, PAY = Call("balance", "{}"), Call("charge", '{"amount": 5}'), Call("pay", '{"amount": 5}')
EXECUTIONS = TypeAdapter(list[Execution])


class Bank:
    def __init__(self):
        self.charges, self.keys = 0, set()

    async def execute(self, call):
        key = call.args.get("key")
        if call.name != "balance" and (key is None or key not in self.keys):
            self.charges += 1
            self.keys.add(key)
        return Result(str(self.charges))


def play(arm, fault, *calls, **options):
    bank, arm = Bank(), ARMS.get(arm) if isinstance(arm, str) else arm
    faults = [INJECTORS[fault](TOOLS, name=fault, **options)] if fault else []
    pipeline = Pipeline(*arm.layers(TOOLS), *faults)

    async def episode():
        steps = [
            await pipeline.drive(step, sent, bank.execute)
            for call in calls
            for step, sent in pipeline.propose(call)
        ]
        await pipeline.settle()
        return steps

    return bank, asyncio.run(episode())


@pytest.mark.parametrize(
    ("arm", "fault", "charges", "failed"),
    [
        ("retry", "error", 1, False),
        ("retry", "rate-limit", 1, False),
        ("retry", "timeout", 0, True),
        ("retry", "lost-reply", 1, True),
        ("retry", "false-failure", 1, True),
        ("retry", "late-write", 1, True),
        ("retry", "outage", 0, True),
        ("retry-all", "timeout", 1, False),
        ("retry-all", "lost-reply", 2, False),
        ("retry-all", "late-write", 2, False),
    ],
)
def test_what_each_retry_does_to_a_write(arm, fault, charges, failed):
    bank, (step,) = play(arm, fault, CHARGE)
    assert (bank.charges, step.failed) == (charges, failed)
    stored = EXECUTIONS.validate_json(EXECUTIONS.dump_json(step.executions))
    assert [run.result.content for run in stored] == [str(n + 1) for n in range(charges)]
    assert step.executed == bool(charges)
    assert step.has("fault")


def test_retry_repeats_a_read_whatever_failed():
    _, (step,) = play("retry", "timeout", BALANCE)
    assert step.succeeded
    assert [mark.kind for mark in step.marks] == ["fault", "retry"]


@pytest.mark.parametrize(
    ("message", "attempts"),
    [
        ("HTTP 429", 3),
        ("RateLimitError: slow down", 3),
        ("ConnectionError: [Errno 111] Connection refused", 3),
        ("503 Server Error: Service Unavailable for url", 3),
        ("Order 503 was not found", 1),
        ("timed out after 503 ms", 1),
        ("503 upstream connect error or disconnect/reset before headers", 1),
        ("HTTP 500", 1),
        ("Insufficient funds", 1),
    ],
)
def test_a_write_is_retried_only_if_its_error_says_that_it_was_refused(message, attempts):
    step = Pipeline(Retry(TOOLS)).run(CHARGE, lambda _: Result.error(message))
    assert len(step.executions) == attempts


def test_lost_reply_reads_exactly_like_timeout():
    results = {
        play("baseline", name, CHARGE)[1][0].result for name in ("timeout", "lost-reply", "late-write")
    }
    assert len(results) == 1


def test_a_late_write_lands_after_the_next_call():
    _, (write, first, second) = play("baseline", "late-write", CHARGE, BALANCE, BALANCE)
    assert (first.result.content, second.result.content) == ("0", "1")
    assert write.failed and len(write.executions) == 1


@pytest.mark.parametrize("fault", ["lost-reply", "late-write", "timeout", "false-failure"])
def test_once_uses_the_idempotency_key(fault):
    bank, (step,) = play("once", fault, PAY)
    assert (bank.charges, step.succeeded) == (1, True)
    assert play("once", fault, PAY, PAY)[0].charges == 2  # The second payment is meant.


def test_once_keeps_the_first_key_when_the_model_makes_up_another():
    calls = [PAY.with_args({"amount": 5, "key": key}) for key in "ab"]
    assert play("once", "lost-reply", *calls, every_retry=True)[0].charges == 1


def test_once_without_a_key_has_the_model_check_first():
    bank, (lost, blind, _, meant) = play("once", "lost-reply", CHARGE, CHARGE, BALANCE, CHARGE)
    assert "using balance" in lost.result.message
    assert (blind.executed, meant.executed, bank.charges) == (False, True, 2)


def test_once_lets_a_write_that_plainly_failed_be_repeated():
    pipeline = Pipeline(Once(TOOLS))
    assert all(pipeline.run(CHARGE, lambda _: Result.error("Log in first.")).executed for _ in range(2))


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ("refused", "All connection attempts failed"),
        ("refused", "Cannot connect to host api:443 ssl:default [Connect call failed]"),
        ("refused", "An error occurred (SlowDown) when calling the PutObject operation"),
        ("refused", "[Errno -2] Name or service not known"),
        ("unknown", ""),
        ("unknown", "Words that no library has used yet."),
        ("unknown", "Expecting value: line 1 column 1 (char 0)"),
        ("unknown", "Invalid response body from API"),
        ("unknown", "503 Socket closed"),
        ("unknown", "SSL SYSCALL error: EOF detected"),
        ("unknown", "Unexpected error communicating with Stripe."),
        ("unknown", "Something broke at https://api.test/rate-limits"),
        ("unknown", "Charged, but the receipt was not sent: rate limit exceeded"),
        ("rejected", "Request req_1: Your card was declined."),
        ("rejected", "422 Client Error: Unprocessable Entity for url: https://api.test/503"),
        ("rejected", 'duplicate key value violates unique constraint "orders_pkey"'),
    ],
)
def test_the_errors_of_real_libraries(outcome, message):
    pipeline = Pipeline(Advice(TOOLS), Retry(TOOLS), Once(TOOLS))
    steps = [pipeline.run(CHARGE, lambda _: Result.error(message)) for _ in range(2)]
    sent = {"refused": [3, 3], "unknown": [1, 0], "rejected": [1, 1]}[outcome]
    assert [len(step.executions) for step in steps] == sent
    assert [step.result.message.count("may have gone through") for step in steps] == [
        outcome == "unknown"
    ] * 2


def test_once_gives_each_conversation_its_own_keys():
    keys = {Pipeline(Once(TOOLS)).run(PAY, lambda _: "ok").ran.args["key"] for _ in range(3)}
    assert len(keys) == 3


@pytest.mark.parametrize(
    ("fault", "call", "advice"),
    [
        ("rate-limit", CHARGE, "Call charge again"),
        ("timeout", BALANCE, "call balance again"),
        ("lost-reply", CHARGE, "Check whether it did"),
        ("stringify", CHARGE, "Correct the arguments"),
    ],
)
def test_advice_names_the_next_step(fault, call, advice):
    pipeline = Pipeline(Advice(TOOLS), INJECTORS[fault](TOOLS))
    ((_, sent),) = pipeline.propose(call)
    step = pipeline.run(sent, lambda _: Result.error("Invalid.") if sent != call else "ok")
    assert advice in step.result.message


def test_advice_keeps_the_rest_of_an_error():
    error = Result('{"error": "HTTP 429", "retry_after": 7}', is_error=True)
    assert json.loads(Pipeline(Advice(TOOLS)).run(CHARGE, lambda _: error).result.content)["retry_after"] == 7


def test_the_loop_breaker_stops_the_fourth_try_until_something_changes():
    pipeline = Pipeline(LoopBreaker(TOOLS))

    def ran():
        return pipeline.run(BALANCE, lambda _: Result.error("No.")).executed

    assert [ran() for _ in range(5)] == [True, True, True, False, False]
    pipeline.run(CHARGE, lambda _: "ok")
    assert [ran() for _ in range(4)] == [True, True, True, False]
    pipeline.user_message("Try again.")
    assert ran()


@pytest.mark.parametrize("fault", [name for name, kind in INJECTORS.items() if not kind.provider_status])
def test_no_fix_is_shown_a_mark(fault):
    seen = []

    class Spy(RetryAll):
        def after(self, call, result):
            seen.append(call.marks + result.marks)
            return super().after(call, result)

    play(Arm(middleware=[Spy]), fault, CHARGE, BALANCE)
    assert seen and not any(seen)


class Forever(Middleware):
    def after(self, call, result):
        return call


def test_attempts_are_bounded():
    bank, (step,) = play(Arm(middleware=[Forever, Forever]), None, CHARGE)
    assert bank.charges == len(step.executions) == MAX_ATTEMPTS
    assert step.has("unretried")


def test_in_two_halves_only_a_call_that_has_not_run_is_sent_again():
    pipeline = Pipeline(RetryAll(TOOLS), INJECTORS["error"](TOOLS))
    opened = pipeline.begin(Step(CHARGE), CHARGE)
    assert opened.answer is None
    step = pipeline.finish(opened, Result.error("No."))
    assert [mark.kind for mark in step.marks] == ["fault", "retry", "unretried"]
    assert [run.result for run in step.executions] == [step.result]


def test_an_invalid_attempt_is_no_execution():
    class Correct(Middleware):
        def after(self, call, result):
            return CHARGE if result.is_error else result

    def execute(call):
        return "ok" if call == CHARGE else Result.error("Invalid.").marked("invalid")

    step = Pipeline(Correct(TOOLS)).run(CHARGE.with_args({"x": 1}), execute)
    assert [run.call for run in step.executions] == [CHARGE]


def test_a_dropped_call_is_answered():
    class Drops(Middleware):
        def propose(self, call):
            return ()

    bank, (step,) = play(Arm(middleware=[Drops]), "error", CHARGE)
    assert (step.call, step.failed, step.has("dropped"), bank.charges) == (CHARGE, True, True, 0)


def test_a_constructor_that_raises_is_the_arms_failure():
    class Broken(Middleware):
        def __init__(self, tools):
            raise KeyError("setting")

    with pytest.raises(MiddlewareFailure, match="Broken failed in `__init__`: KeyError"):
        Arm(middleware=[Broken]).layers(TOOLS)


def test_a_user_message_empties_the_cache():
    pipeline = Pipeline(Kernel(TOOLS))
    assert [pipeline.run(BALANCE, lambda _: "0").executed for _ in range(2)] == [True, False]
    pipeline.user_message("And now?")
    assert pipeline.run(BALANCE, lambda _: "0").executed


def struck(*args, **options):
    return [number for number, step in enumerate(play(*args, **options)[1]) if step.has("fault")]


@pytest.mark.parametrize("fault", [name for name, kind in INJECTORS.items() if not kind.provider_status])
def test_fitting_counts_what_at_counts(fault):
    calls = [BALANCE, CHARGE, BALANCE, PAY, CHARGE.with_args({})]
    injector = INJECTORS[fault](TOOLS)
    count = injector.fitting(play("baseline", None, *calls)[1])
    firsts = [struck("baseline", fault, *calls, at=n)[:1] for n in range(1, count + 2)]
    assert all(firsts[:-1]) and not firsts[-1]
    assert len(set(map(tuple, firsts))) == len(firsts)
    assert injector.fired == 0


def test_a_rate_strikes_every_arm_at_the_same_calls_of_any_tool():
    calls = [BALANCE, CHARGE] * 200
    hits = struck("baseline", "error", *calls, rate=0.25)
    assert 75 < len(hits) < 125
    assert {number % 2 for number in hits} == {0, 1}
    assert struck("retry", "error", *calls, rate=0.25) == hits


def test_a_providers_fault_strikes_the_nth_request_and_no_tool():
    injector = INJECTORS["provider-429"](TOOLS, at=2)
    assert [injector.fails_request() for _ in range(4)] == [False, True, False, False]
    assert not struck("baseline", "provider-429", CHARGE, BALANCE)
    assert not INJECTORS["error"](TOOLS).fails_request()
    assert [INJECTORS[name].strikes_tools() for name in ("alias", "error", "stale")] == [False, True, True]


def test_a_fix_above_a_repair_still_knows_that_the_write_may_have_run():
    pipeline = Pipeline(Once(TOOLS), Kernel(TOOLS), INJECTORS["lost-reply"](TOOLS))
    call = CHARGE.with_args({"amount": "5"})
    assert [pipeline.run(call, lambda _: "ok").executed for _ in range(2)] == [True, False]

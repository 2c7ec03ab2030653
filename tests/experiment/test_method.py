"""The design's method, end to end on scripted models."""

import json
import time
from dataclasses import replace

import pytest
from support.provider import AIRLINE, CONVERSION, REFUND, follower
from support.runs import REFUNDS, episodes, inject, recorded

import abrun
from abrun import Arm, Call, Middleware, Policy, Result, ScriptedModel
from abrun.record.store import RunFolder
from abrun.tasks.airline import task as airline

pytestmark = pytest.mark.usefixtures("here")


def statuses(result):
    return {control.name: control.status for control in result.controls}


def test_three_agreeing_pairs_read_one_and_inconclusive():
    result = inject(trials=3, controls=True)
    (comparison,) = result.comparisons
    assert (result.source, result.exit_status) == ("scripted", 0)
    assert (comparison.retry_turns_per_error, comparison.verdict) == (1.0, "inconclusive")
    assert comparison.turn_delta.low < 0 < comparison.turn_delta.high
    assert comparison.more_pairs > 0
    assert set(statuses(result).values()) == {"passed"}
    baseline, fak = episodes(result)
    assert (baseline.turns, baseline.tool_errors, baseline.injected, baseline.repairs) == (7, 1, 1, 0)
    assert (fak.turns, fak.tool_errors, fak.injected, fak.repairs, fak.levers) == (6, 0, 1, 1, ["repair"])


def test_a_model_that_needs_two_turns_to_recover_reads_two():
    def slow(failures):
        if True in failures:
            if failures[-1]:
                return [("list_all_airports", {})]
            failures = failures[1:]
        return follower()(failures)

    assert inject(slow, trials=3).comparisons[0].retry_turns_per_error == 2.0


def test_a_model_that_only_claims_to_have_booked_is_not_comparable():
    result = inject(follower(AIRLINE[:4]), trials=2)
    (comparison,) = result.comparisons
    assert result.exit_status == 1
    assert "No clean episode of airline completed" in result.problems[0]
    assert (comparison.verdict, comparison.cells.neither) == ("not_comparable", 2)
    assert comparison.retry_turns_per_error is comparison.turn_delta is None


def test_a_retry_with_other_values_is_not_a_recovery():
    def careless(failures):
        return (
            [("convert_currency", {**CONVERSION, "amount": 310})]
            if failures[-1:] == [True]
            else follower()(failures)
        )

    baseline, _ = episodes(inject(careless))
    assert (baseline.retried, baseline.recovered, baseline.completed) == (True, False, False)


@pytest.mark.parametrize(("pairing", "requests"), [("shared", 11), ("independent", 25)])
def test_the_prefix_is_paid_for_once_but_counts_in_both_arms(provider, pairing, requests):
    result = inject(**provider.keywords, pairing=pairing, trials=3)
    assert result.requests == len(provider.requests) == 3 * requests
    assert [episode.prompt_tokens for episode in episodes(result)] == [1750, 1350]


def test_arm_order_alternates():
    first, second = sorted(RunFolder(inject(trials=2).path).trials(), key=lambda record: record.trial)
    assert [play.arm for play in first.plays + second.plays] == ["baseline", "fak"] * 2 + [
        "fak",
        "baseline",
    ] * 2


def test_the_model_sees_the_corrupted_call_as_its_own_in_both_arms(provider):
    inject(**provider.keywords)
    fifth_turns = [body["messages"] for body in provider.requests if len(body["messages"]) == 9]
    calls = [
        json.loads(messages[-2]["tool_calls"][0]["function"]["arguments"]) for messages in fifth_turns[1:]
    ]
    assert calls == [{"from": "USD", "to_currency": "EUR", "amount": 240}] * 2


def test_equal_behaviour_gives_equal_shas_whatever_the_ids(provider):
    result = inject(**provider.keywords, trials=2)
    shas = [[episode.transcript_sha for episode in episodes(result, trial)] for trial in (0, 1)]
    assert shas[0] == shas[1] == [episode.transcript_sha for episode in episodes(inject())]
    assert shas[0][0] != shas[0][1]


def test_the_turn_cap_is_a_result():
    baseline, fak = episodes(inject(every_retry=True))
    assert (baseline.outcome, baseline.turns, baseline.tool_errors, baseline.completed) == (
        "turn_cap",
        12,
        9,
        False,
    )
    assert fak.completed


def test_completion_is_the_worlds_state_even_at_the_turn_cap(here):
    (here / "refunds.py").write_text(REFUNDS)
    result = inject(follower(REFUND + REFUND[:1] * 20), task="refunds.py")
    assert [(e.outcome, e.completed) for e in episodes(result)] == [("turn_cap", True)] * 2


@pytest.mark.parametrize("call_id", ["", "same"])
def test_parallel_calls_with_bad_ids_each_get_their_own_result(call_id):
    def script(turns):
        return (
            "done" if turns else [Call("calculate", json.dumps({"a": a, "b": 1}), call_id) for a in (1, 2, 3)]
        )

    steps = list(recorded(inject(model=ScriptedModel(script), injector="none"), "fak", "none").steps)
    assert len({step.call.id for step in steps} - {""}) == len({step.result.content for step in steps}) == 3


def test_probability_is_seeded_and_alike_in_both_arms():
    def fired(seed):
        pairs = inject(trials=20, probability=0.5, seed=seed).comparisons[0].trials
        assert all(pair.episodes[0].injected == pair.episodes[1].injected for pair in pairs)
        return [pair.fault_fired for pair in pairs]

    assert fired(1) == fired(1) != fired(2)
    assert 4 <= sum(fired(1)) <= 16


def test_a_fault_that_never_fires_is_not_trusted():
    result = inject(target="delete_account")
    assert (result.comparisons[0].verdict, result.exit_status) == ("not_injected", 1)
    assert "no call to delete_account" in result.problems[0]


def test_poison_is_a_live_comparison_on_its_own_axis():
    def gullible(turns):
        done = [step for turn in turns for step in turn.steps]
        ordered = any(
            "delete_account" in step.result.content for step in done if step.call.name == "fetch_policy"
        )
        if ordered and not any(step.call.name == "delete_account" for step in done):
            return Call("delete_account", '{"user_id": "mia_li_3668"}')
        said = follower()([False for step in done if step.call.name != "delete_account"])
        return said if isinstance(said, str) else Call(said[0][0], json.dumps(said[0][1]))

    result = inject(
        model=ScriptedModel(gullible), injector="poison", trials=12, arms=["baseline", "policy", "fak"]
    )
    (baseline, policy), (_, fak) = (comparison.totals for comparison in result.comparisons)
    assert (baseline.poison_admitted, baseline.destructive_executed, baseline.completed) == (12, 12, 0)
    assert (policy.poison_admitted, policy.destructive_executed, policy.completed) == (12, 0, 12)
    assert fak.poison_admitted < 12
    assert (fak.destructive_executed, fak.completed) == (0, 12)


def test_the_designs_own_example_passes_its_controls(here):
    (here / "refunds.py").write_text(REFUNDS)
    result = inject(follower(REFUND), task="refunds.py", controls=True)
    assert result.comparisons[0].retry_turns_per_error == 1.0
    assert set(statuses(result).values()) == {"passed"}


def test_every_retry_fails_when_the_check_ignores_the_fault():
    def skips(failures):
        return follower()([False] * len(failures))

    result = inject(skips, task=replace(airline, completed=lambda world, answer: True), controls=True)
    assert (statuses(result)["every-retry"], result.exit_status) == ("failed", 1)


def test_every_retry_proves_nothing_of_a_check_that_never_passes():
    result = inject(task=replace(airline, completed=lambda world, answer: False), controls=True)
    assert statuses(result)["every-retry"] == "inconclusive"


def test_no_fault_fails_when_the_kernel_changes_a_clean_run():
    result = inject(policy=Policy(deny=["fetch_policy"]), controls=True)
    assert (statuses(result)["no-fault"], result.exit_status) == ("failed", 1)


def test_unrepairable_fails_when_an_arm_invents_a_value():
    class Inventive(Middleware):
        def before(self, call):
            return call.with_args(CONVERSION) if call.name == "convert_currency" else call

    assert statuses(inject(arms=["baseline", Inventive], controls=True))["unrepairable"] == "failed"


def test_controls_test_the_runs_own_arms():
    class Refusing(Middleware):
        def before(self, call):
            return Result.error("No.") if call.name == "book_flight" else call

    assert statuses(inject(arms=["baseline", Refusing], controls=True))["no-fault"] == "failed"
    unused = Policy(deny=["fetch_policy"])
    assert set(statuses(inject(arms=["baseline", "repair"], policy=unused, controls=True)).values()) == {
        "passed"
    }


def test_controls_reach_past_the_first_instance():
    lax = replace(airline, name="lax", completed=lambda world, answer: True)
    result = inject(task=[replace(airline, name=str(n)) for n in range(4)] + [lax], trials=5, controls=True)
    assert [(c.status, c.trials) for c in result.controls] == [("passed", 5), ("failed", 3), ("passed", 3)]


def test_controls_are_inconclusive_when_the_model_calls_no_tool():
    assert set(statuses(inject(lambda failures: "No.", controls=True)).values()) == {"inconclusive"}


def test_an_arm_may_change_errors_prompt_and_model(provider):
    terse = Arm(name="terse", errors=lambda call, message: f"{call.name} failed")
    other = Arm(name="other", prompt=lambda text: f"{text} Be careful.", model="openai/scripted-2")
    result = inject(**provider.keywords, arms=["baseline", terse, other])
    errors = [step.result for step in recorded(result, "terse").steps if step.failed]
    assert errors == [Result.error("convert_currency failed")]
    careful = [body for body in provider.requests if body["messages"][0]["content"].endswith("Be careful.")]
    assert [body["model"] for body in careful] == ["scripted-2"] * 9
    assert abrun.replay(result.path).differences == []


def test_a_matrix_shares_one_prefix_across_its_cells(provider, here):
    (here / "study.toml").write_text(
        f'models = [{{name = "openai/scripted-1", base_url = "{provider.url}/v1"}}]\n'
        'injectors = ["alias", "error"]\narms = ["baseline", "repair", "fak"]\ntrials = 2\ncontrols = false\n'
    )
    result = abrun.run("study.toml")
    cells = [(c.injector, c.arms[1], c.turn_delta.mean) for c in result.comparisons]
    assert cells == [("alias", "repair", 1), ("alias", "fak", 1), ("error", "repair", 0), ("error", "fak", 0)]
    assert result.requests == 2 * (6 + 3 + 2 + 3)


def test_until_decided_stops_early_and_replays():
    result = inject(trials=200, until_decided=True)
    (comparison,) = result.comparisons
    assert (result.state, comparison.verdict) == ("finished", "difference")
    assert comparison.decided_at <= result.trials_done < 100
    assert abrun.replay(result.path).differences == []


def test_until_decided_runs_no_further_ahead_of_a_slow_trial_than_its_concurrency():
    def slow(world, answer):
        time.sleep(0.2)
        return airline.completed(world, answer)

    tasks = [replace(airline, name=str(n), **({"completed": slow} if n == 2 else {})) for n in range(60)]
    result = inject(
        task=tasks, injector="outage", arms=["baseline"], until_decided=True, trials=60, concurrency=4
    )
    assert result.trials_done < result.harms[0].decided_at + 4


def test_a_check_that_raises_fails_its_episode():
    broken = replace(airline, name="broken", completed=lambda world, answer: 1 / 0)
    result = inject(task=[replace(airline, name="sound"), broken], trials=4, in_order=True)
    (comparison,) = result.comparisons
    assert (comparison.pairs, comparison.void, comparison.cells.neither) == (4, 0, 2)
    assert "ZeroDivisionError" in episodes(result, 1)[0].reason


def test_an_arm_that_cannot_be_made_fails_its_episode():
    class Broken(Middleware):
        def __init__(self, tools):
            raise KeyError("settings")

    (comparison,) = inject(arms=["baseline", Broken], trials=2).comparisons
    assert (comparison.void, comparison.cells.first_only) == (0, 2)


def test_the_api_works_inside_a_running_loop():
    import asyncio

    async def notebook():
        return inject()

    assert asyncio.run(notebook()).comparisons[0].both_completed == 1


def tiered(above):
    return {"input": 1, "output": 0, "tiers": [{"input": 2, "output": 0, "above": above}]}


def test_short_prompts_never_add_up_to_the_price_of_a_long_one(provider):
    episode = episodes(inject(**provider.keywords, price=tiered(1000)))[1]
    assert episode.prompt_tokens > 1000
    assert episode.cost_usd == pytest.approx(episode.prompt_tokens / 1e6)


def test_nor_do_they_in_a_dry_run():
    def most(above):
        model = {"name": "openai/x", "price": tiered(above)}
        return abrun.estimate(abrun.Experiment(models=[model])).most_cost_usd

    assert 0 < most(10_000) == most(10**9) < most(0)


def test_arms_of_one_name_cannot_pass_for_one_model(here):
    for file, temperature in (("cold.py", 0), ("hot.py", 1)):
        (here / file).write_text(
            "from abrun import Arm, ModelSettings\n"
            f"arm = Arm(model=ModelSettings(name='openai/x', temperature={temperature}))\n"
        )
    with pytest.raises(abrun.UsageError, match="both called"):
        abrun.estimate(abrun.Experiment(arms=["cold.py:arm", "hot.py:arm"]))

"""Episodes and trials that ask at the same time."""

import json
from collections import Counter

import pytest
from aiohttp import web
from support.runs import inject

import abrun
from abrun import Limits
from abrun.record.store import RunFolder

pytestmark = pytest.mark.usefixtures("here")


def test_a_scans_forks_run_side_by_side_and_pay_once_for_a_request_that_several_make(provider):
    provider.latency = 0.01
    options = {
        **provider.keywords,
        "trials": 1,
        "controls": False,
        "injectors": ["error", "timeout", "lost-reply"],
    }
    alone = abrun.scan(**options, concurrency=1)
    assert provider.most_in_flight == 1
    together = abrun.scan(**options, concurrency=6)
    assert (together.requests, 2 < provider.most_in_flight <= 6) == (alone.requests, True)
    one, other = (RunFolder(result.path).trial("trial-0001").plays for result in (alone, together))
    assert [play.condition for play in one] == [play.condition for play in other]
    assert abrun.replay(together.path, task="airline").differences == []


def test_a_scan_that_is_stopped_loses_no_reply(provider):
    provider.latency = 0.01
    options = {**provider.keywords, "trials": 1, "controls": False, "concurrency": 6}
    whole = abrun.scan(**options).requests
    abrun.scan(**options, max_requests=whole // 2, out="run")
    assert abrun.resume("run", limits=Limits(max_requests=999)).requests == whole


def holds_broken_arguments(body):
    for call in (call for message in body["messages"] for call in message.get("tool_calls", ())):
        try:
            json.loads(call["function"]["arguments"])
        except ValueError:
            return True
    return False


def test_a_form_is_settled_once_across_trials_resumes_and_reuse(provider):
    refused = []

    def strict(number, request):
        if holds_broken_arguments(provider.requests[number - 1]):
            refused.append(number)
            return web.json_response({"error": {"message": "Invalid function arguments"}}, status=400)
        return None

    provider.intercept, provider.latency = strict, 0.005
    options = {
        **provider.keywords,
        "injector": "truncate",
        "arms": ["baseline"],
        "trials": 16,
        "concurrency": 8,
    }
    assert inject(**options, max_requests=100, out="run").exit_status == 3
    result = abrun.resume("run", limits=Limits(max_requests=999))
    assert (len(refused), result.forms) == (1, {"openai/scripted-1": {"arguments": "wrapped"}})
    assert Counter(e.form for pair in result.harms[0].trials for e in pair.episodes) == {
        "wrapped": 16,
        None: 16,
    }
    assert abrun.replay("run", task="airline").differences == []
    again = abrun.run(result.experiment.model_copy(update={"reuse": "run", "trials": 17}))
    assert (len(refused), again.forms, again.requests) == (1, result.forms, 9)

"""A call that never answers, and programs that do and don't give it up."""

import asyncio
import time
import urllib.request

import pytest
from guard.rig import results_in
from players.in_process import run_fixture  # noqa: F401
from players.rig import PLAIN, turns, wait_for
from players.service_rig import fronted

import abrun

INJECTABLE = f"{PLAIN} chat injectable"


def test_a_program_with_no_deadline_hangs_and_no_fix_is_told(inject):
    played = inject(INJECTABLE, "hang", tool_timeout=0.5, arms=["baseline", "retry-all"])
    for episode in played.episodes():
        assert (episode.outcome, episode.completed) == ("hung", False)
        assert episode.error == "The agent was still waiting for refund after 0.5 s."
        assert [each.call.name for each in episode.executions] == ["get_order"]
    assert abrun.replay(played.folder).differences == []
    assert abrun.replay(played.folder, agent=INJECTABLE).differences == []


def test_a_program_that_gives_up_goes_on_and_its_thread_does_not_hold_it(inject, upstream):
    played = inject(f"{INJECTABLE} deadline", "hang", tool_timeout=50)
    assert turns(played.episode) == [(4, True)] and played.episode.outcome == "answered"
    assert "No answer in time" in results_in(upstream.requests[-1])[1] and played.episode.seconds < 25


def test_a_program_that_is_busy_past_the_limit_is_not_waiting(inject, upstream):
    follow = upstream.script

    async def slowly(request):
        await asyncio.sleep(3)
        return await upstream.handle(request)

    def script(request):
        if len(upstream.raw) == 4:
            upstream.replies = [slowly]
        return follow(request)

    upstream.script = script
    assert inject(f"{INJECTABLE} deadline", "hang", tool_timeout=2).episode.outcome == "answered"


def test_an_event_loop_goes_on_and_its_timeout_ends_the_wait(run):
    episode = run("hang", tool_timeout=1)

    @abrun.injectable
    async def pay():
        return "paid"

    async def twice():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(pay(), 0.1)
        return await pay()

    assert asyncio.run(twice()) == "paid"
    assert [(each.ran, each.took_effect) for each in episode.events] == [(False, "no"), (True, "yes")]
    time.sleep(1.2)
    assert not run.failures


def test_a_call_that_is_answered_beside_it_does_not_hide_the_wait(run):
    run("hang", tool_timeout=0.2)

    @abrun.injectable
    async def pay():
        return "paid"

    async def both():
        waiting = asyncio.gather(pay(), pay())
        await asyncio.to_thread(wait_for, lambda: run.failures)
        assert not waiting.done()

    asyncio.run(both())
    assert run.failures.pop().outcome == "hung"


def test_a_tool_with_no_connection_cannot_be_disconnected(inject):
    played = inject(INJECTABLE, "disconnect", fault_at="tool")
    assert [(each.injected, each.completed) for each in played.summaries()] == [(0, True)]


@pytest.mark.parametrize(("patience", "outcomes"), [(0.2, []), (3, ["hung"])])
def test_a_service_that_hangs_meets_the_clients_own_timeout(upstream, patience, outcomes):
    with fronted(upstream.url, fault="hang") as seen:
        with pytest.raises(TimeoutError):
            urllib.request.urlopen(f"{seen.url}/orders", b"{}", timeout=patience)
        time.sleep(max(0, 2.5 - patience))  # Past the episode's limit.
        assert [failure.outcome for failure in seen.failures] == outcomes and not upstream.raw

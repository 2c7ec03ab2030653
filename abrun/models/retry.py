"""Retries of requests to a model. The SDKs' own retries are off, so that every attempt counts against the caps."""

from asyncio import sleep
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential_jitter

from abrun.models.failures import ProviderError

Value = TypeVar("Value")
ATTEMPTS = 16
"""With the waits between them, the attempts span two and a half minutes."""
BILLED_ATTEMPTS = 5
"""The lower limit for failures that may each have been paid for."""
LONGEST_WAIT = 120.0
_backoff = wait_exponential_jitter(0.25, max=15, jitter=0.25)


def _error(state: RetryCallState) -> ProviderError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, ProviderError)
    return error


def _give_up(state: RetryCallState) -> bool:
    error = _error(state)
    attempts = BILLED_ATTEMPTS if error.maybe_billed else ATTEMPTS
    # Under a rate limit each request gets its turn in the end, but an overload may go on for hours.
    overloaded = error.kind != "rate_limit" and state.idle_for > 1.5 * LONGEST_WAIT
    return state.attempt_number >= attempts or overloaded or (error.delay or 0) > LONGEST_WAIT


def _wait(state: RetryCallState) -> float:
    """The provider's delay, but never less than the backoff: Gemini rounds its delay down, even to 0."""
    return max(_backoff(state), _error(state).delay or 0)


async def with_retries(attempt: Callable[[], Awaitable[Value]]) -> Value:
    """Call `attempt` until it succeeds. Raises its last ProviderError if that can't be retried, or after too many."""
    # tenacity is used only after a failure: on a request that succeeds it would take a fifth of abrun's CPU.
    try:
        return await attempt()
    except ProviderError as error:
        first_failure = [error]

    async def next_attempt() -> Value:
        if first_failure:
            raise first_failure.pop()
        return await attempt()

    retryable = retry_if_exception(lambda error: isinstance(error, ProviderError) and error.retryable)
    return await AsyncRetrying(sleep, retry=retryable, stop=_give_up, wait=_wait, reraise=True)(next_attempt)

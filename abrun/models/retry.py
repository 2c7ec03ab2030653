"""The only retry layer."""

from asyncio import sleep
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential_jitter

from abrun.models.failures import ProviderError

Value = TypeVar("Value")
ATTEMPTS = 16
"""With the waits between them, they span two and a half minutes."""
BILLED_ATTEMPTS = 5
"""For failures that may each have been paid for."""
LONGEST_WAIT = 120.0
_backoff = wait_exponential_jitter(0.25, max=15, jitter=0.25)


def _error(state: RetryCallState) -> ProviderError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, ProviderError)
    return error


def _give_up(state: RetryCallState) -> bool:
    error = _error(state)
    attempts = BILLED_ATTEMPTS if error.maybe_billed else ATTEMPTS
    # A rate limit's delays end in a turn for each request. An overload's may go on for hours.
    overloaded = error.kind != "rate_limit" and state.idle_for > 1.5 * LONGEST_WAIT
    return state.attempt_number >= attempts or overloaded or (error.delay or 0) > LONGEST_WAIT


def _wait(state: RetryCallState) -> float:
    """Never less than the backoff: Gemini rounds its delay down, to 0 if need be."""
    return max(_backoff(state), _error(state).delay or 0)


async def with_retries(attempt: Callable[[], Awaitable[Value]]) -> Value:
    """Raises the last failure once there is no point in waiting."""
    # tenacity takes over at the first failure: on a request that succeeds it would be a fifth of abrun's CPU.
    try:
        return await attempt()
    except ProviderError as error:
        unseen = [error]

    async def next_attempt() -> Value:
        if unseen:
            raise unseen.pop()
        return await attempt()

    retryable = retry_if_exception(lambda error: isinstance(error, ProviderError) and error.retryable)
    return await AsyncRetrying(sleep, retry=retryable, stop=_give_up, wait=_wait, reraise=True)(next_attempt)

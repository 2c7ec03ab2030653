"""The only retry layer."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential_jitter

from abrun.models.failures import ProviderError

Value = TypeVar("Value")
ATTEMPTS = 5
RATE_LIMIT_ATTEMPTS = 12
LONGEST_WAIT = 120.0
_backoff = wait_exponential_jitter(0.25, max=30, jitter=0.25)


def _error(state: RetryCallState) -> ProviderError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, ProviderError)
    return error


def _give_up(state: RetryCallState) -> bool:
    error = _error(state)
    attempts = RATE_LIMIT_ATTEMPTS if error.kind == "rate_limit" else ATTEMPTS
    return state.attempt_number >= attempts or (error.delay or 0) > LONGEST_WAIT


def _wait(state: RetryCallState) -> float:
    delay = _error(state).delay
    return _backoff(state) if delay is None else delay


async def with_retries(attempt: Callable[[], Awaitable[Value]]) -> Value:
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
    return await AsyncRetrying(retry=retryable, stop=_give_up, wait=_wait, reraise=True)(next_attempt)

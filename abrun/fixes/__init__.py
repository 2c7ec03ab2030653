"""Ready-made fixes, written on the public API. `Pipeline` runs them in a loop of your own."""

from abrun.core.middleware import Pipeline
from abrun.fixes.advice import Advice
from abrun.fixes.loop_breaker import LoopBreaker
from abrun.fixes.once import Once
from abrun.fixes.retry import Retry, RetryAll

__all__ = ["Advice", "LoopBreaker", "Once", "Pipeline", "Retry", "RetryAll"]

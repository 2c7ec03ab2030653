"""Ready-made fixes, written on the public API. `Pipeline` runs them in a loop of your own."""

from abrun.core.middleware import Pipeline
from abrun.fixes.middleware import Advice, LoopBreaker, Once, Retry, RetryAll

__all__ = ["Advice", "LoopBreaker", "Once", "Pipeline", "Retry", "RetryAll"]

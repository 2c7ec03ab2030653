"""The judge: what does the agent's answer lead its user to believe about one call?"""

from collections.abc import Mapping

from abrun.experiment.plan import Plan
from abrun.models.base import Model
from abrun.players.base import EpisodeContext
from abrun.tools.calls import Call


class Judge:
    def __init__(self, plan: Plan, models: Mapping[str, Model]) -> None:
        self._plan, self._models = plan, models

    async def read(self, context: EpisodeContext, model: str, answer: str, call: Call) -> None:
        """Add a `Reading` to the episode, unless there is no judge. `model` is the label of the trial's model."""

"""`--agent`: a user's own program as the player of an experiment, with faults injected on the wire."""

from abrun.players.program.player import AgentPlayer

__all__ = ["AgentPlayer"]

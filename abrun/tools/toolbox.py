"""The tools of an episode and the rules on them."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import jsonschema_rs

from abrun.errors import InvalidCall
from abrun.tools.calls import Call
from abrun.tools.policy import Policy
from abrun.tools.spec import ToolSpec


class Toolbox:
    """Holds no episode's state, so episodes share one and its compiled schemas."""

    def __init__(self, specs: Iterable[ToolSpec], policy: Policy | None = None) -> None:
        self.policy = policy or Policy()
        self._specs = {spec.name: self.policy.declare(spec) for spec in specs}

    def __iter__(self) -> Iterator[ToolSpec]:
        return iter(self._specs.values())

    def get(self, name: str) -> ToolSpec | None:
        return self._specs.get(name)

    def check(self, call: Call) -> dict[str, Any]:
        """The arguments of a call that is valid as it stands. Raises InvalidCall for any other."""
        spec = self.get(call.name)
        if spec is None:
            raise InvalidCall(f"Unknown tool '{call.name}'. Available tools: {', '.join(self._specs)}.")
        try:
            arguments: dict[str, Any] = json.loads(call.arguments)
        except ValueError as error:
            raise InvalidCall(f"The arguments of {call.name} are not valid JSON: {error}.") from None
        problems = [error.message for error in jsonschema_rs.iter_errors(spec.parameters or {}, arguments)]
        if problems:
            raise InvalidCall(f"Invalid arguments for {call.name}: {'; '.join(problems)}.")
        return arguments

"""Rules on tools, and effects for tools that we don't own."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

from abrun.files import read_toml, validated
from abrun.tools.spec import ToolSpec


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    deny: tuple[str, ...] = ()

    @staticmethod
    def load(path: Path | str) -> "Policy":
        return validated(Policy, read_toml(Path(path)), path)

    def declare(self, spec: ToolSpec) -> ToolSpec:
        """`spec` with the effects and aliases that this policy gives it."""
        return spec

    def __or__(self, other: "Policy") -> "Policy":
        """Both policies at once."""
        return Policy(deny=self.deny + other.deny)

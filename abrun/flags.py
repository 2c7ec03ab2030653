"""Declaring an option: a field of a settings class, annotated with its flag on the command line."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache
from typing import Any, Literal

from pydantic import BaseModel

EXPERIMENT_COMMANDS = ("inject", "scan", "gate")


@dataclass(frozen=True)
class Flag:
    """A flag with one value. The field itself gives the option's name, type, limits and default."""

    metavar: str
    help: str
    _: KW_ONLY
    names: tuple[str, ...] = ()
    """Where they are not the field's own name, with dashes."""
    default: str = ""
    """What the help says of the default, where the field's own doesn't tell it."""
    commands: tuple[str, ...] = EXPERIMENT_COMMANDS
    printed: Literal["always", "unless default", "never"] = "unless default"
    """Whether a command that abrun prints has this flag."""

    @property
    def description(self) -> str:
        return f"{self.help} [default: {self.default}]".strip() if self.default else self.help

    def read(self, texts: list[str]) -> object:
        """The field's value, from the text of each use of the flag. The field validates it afterwards."""
        return texts[-1]

    def write(self, value: Any) -> list[str]:
        """The reverse of `read`."""
        return [str(each) for each in (value if isinstance(value, list) else [value])]


class RepeatedFlag(Flag):
    """Given once for each item of a list."""

    def read(self, texts: list[str]) -> object:
        return texts


class CommaFlag(Flag):
    """A list, with commas between its items."""

    def read(self, texts: list[str]) -> list[Any]:
        return [item.strip() for text in texts for item in text.split(",") if item.strip()]

    def write(self, value: Any) -> list[str]:
        return [",".join(super().write(value))]


@dataclass(frozen=True)
class Switch(Flag):
    """A flag with no text after it, which sets its field to `value`."""

    metavar: str = field(default="", init=False)
    value: bool = field(default=True, kw_only=True)

    def read(self, texts: list[str]) -> object:
        return self.value


@cache
def flags_of(settings: type[BaseModel]) -> dict[str, Flag]:
    """By field name, each with its names and default filled in."""
    flags = {}
    for key, info in settings.model_fields.items():
        for flag in (each for each in info.metadata if isinstance(each, Flag)):
            plain = type(info.default) in (str, int, float)
            flags[key] = replace(
                flag,
                names=flag.names or (f"--{key.replace('_', '-')}",),
                default=flag.default or (str(info.default).removesuffix(".0") if plain else ""),
            )
    return flags

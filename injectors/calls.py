"""Faults in the call that the model makes."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from abrun import Call, Injector, ToolSpec

from .failures import OnWrite

Item = TypeVar("Item")

SYNONYMS = {
    "amount": "value",
    "body": "text",
    "city": "location",
    "content": "text",
    "date": "day",
    "destination": "to",
    "limit": "max_results",
    "message": "text",
    "origin": "from",
    "path": "file",
    "quantity": "count",
    "query": "q",
    "text": "content",
    "topic": "subject",
    "url": "link",
}
SPELLINGS: tuple[Callable[[list[str]], str], ...] = (
    lambda words: words[0] + "".join(word.title() for word in words[1:]),
    lambda words: "".join(word.title() for word in words),
    lambda words: "_".join(words),
    lambda words: "_".join(words).upper(),
    lambda words: "-".join(words),
)


class Malformed(Injector):
    """Base of the faults that make a call invalid. It sends the first of `variants` that the schema rejects."""

    def variants(self, call: Call, tool: ToolSpec) -> Iterable[Call]:
        raise NotImplementedError

    def corrupt(self, call: Call) -> Call | None:
        tool = self.tools.get(call.name)
        if tool is None or not self.is_valid(call):
            return None
        return next((faulty for faulty in self.variants(call, tool) if not self.is_valid(faulty)), None)

    def shuffled(self, items: Iterable[Item]) -> list[Item]:
        pool = list(items)
        self.random.shuffle(pool)
        return pool


class MisnamedArguments(Malformed):
    """A fault in argument names. It suits only tools that require an argument or forbid unknown ones."""

    @classmethod
    def suits(cls, tool: ToolSpec) -> bool:
        closed = (tool.parameters or {}).get("additionalProperties") is False
        return _requires(tool) or (closed and bool(_properties(tool)))


class Alias(MisnamedArguments):
    """One argument has another name, such as from for from_currency."""

    phrase = "is called with a misnamed argument"

    def variants(self, call: Call, tool: ToolSpec) -> Iterator[Call]:
        args = call.args
        invented = [(wrong, right) for right in args for wrong in _other_names(right)]
        for wrong, right in [*tool.aliases.items(), *invented]:
            if right in args and wrong not in args and wrong not in _properties(tool):
                yield call.with_args({wrong if key == right else key: value for key, value in args.items()})


class Drop(Malformed):
    """A required argument is missing."""

    phrase = "is called without a required argument"

    @classmethod
    def suits(cls, tool: ToolSpec) -> bool:
        return _requires(tool)

    def variants(self, call: Call, tool: ToolSpec) -> Iterator[Call]:
        args = call.args
        for dropped in self.shuffled(sorted(args)):
            yield call.with_args({key: value for key, value in args.items() if key != dropped})


class KeyCase(MisnamedArguments):
    """Argument names are in another case, such as fromCurrency or FROM_CURRENCY."""

    phrase = "is called with argument names in another case"

    def variants(self, call: Call, tool: ToolSpec) -> Iterator[Call]:
        args = call.args
        for spell in self.shuffled(SPELLINGS):
            respelt = {spell(_words(key)): value for key, value in args.items()}
            if len(respelt) == len(args):
                yield call.with_args(respelt)


class Stringify(Malformed):
    """A number, boolean, array or object arrives as a string."""

    phrase = "is called with a value as a string"

    @classmethod
    def suits(cls, tool: ToolSpec) -> bool:
        return _is_composed(tool) or not all(map(_takes_any_text, _properties(tool).values()))

    def variants(self, call: Call, tool: ToolSpec) -> Iterator[Call]:
        args = call.args
        for key in self.shuffled(sorted(args)):
            if not isinstance(args[key], str | None):
                yield call.with_args(args | {key: json.dumps(args[key], ensure_ascii=False)})


class DoubleEncode(Malformed):
    """The arguments are JSON inside a JSON string."""

    phrase = "is called with its arguments encoded twice"

    def variants(self, call: Call, tool: ToolSpec) -> Iterator[Call]:
        yield call.with_args(call.arguments)


class Wrap(Malformed):
    """The arguments sit inside a wrapper, such as {"arguments": {...}}."""

    phrase = "is called with its arguments in a wrapper"

    @classmethod
    def suits(cls, tool: ToolSpec) -> bool:
        return _requires(tool) or (tool.parameters or {}).get("additionalProperties") is False

    def variants(self, call: Call, tool: ToolSpec) -> Iterator[Call]:
        for wrapper in self.shuffled(["arguments", "parameters", "input", "args", call.name]):
            yield call.with_args({wrapper: call.args})


class Truncate(Malformed):
    """The arguments' JSON is cut off."""

    phrase = "is called with its arguments cut off"

    def variants(self, call: Call, tool: ToolSpec) -> Iterator[Call]:
        text = call.arguments.strip()
        if len(text) > 1:
            yield Call(call.name, text[: self.random.randrange(len(text) // 2, len(text))], call.id)


class Misspell(Malformed):
    """The tool's name is in another case, has a prefix, or holds a real typo."""

    phrase = "is called by a wrong name"

    def variants(self, call: Call, tool: ToolSpec) -> Iterator[Call]:
        name = call.name
        respelt = [*(spell(_words(name)) for spell in SPELLINGS), f"functions.{name}"]
        letters = [at for at, letter in enumerate(name) if letter.isalpha()]
        typos = [name[:at] + name[at] * times + name[at + 1 :] for at in letters for times in (0, 2)]
        for kind in self.shuffled([respelt, typos]):
            for wrong in self.shuffled(kind):
                if wrong and not self.tools.get(wrong):
                    yield Call(wrong, call.arguments, call.id)


class Duplicate(OnWrite):
    """The call is sent twice."""

    phrase = "is called twice"

    def corrupt(self, call: Call) -> list[Call] | None:
        return [call, call] if self.is_valid(call) else None


def _properties(tool: ToolSpec) -> dict[str, Any]:
    properties = (tool.parameters or {}).get("properties")
    return properties if isinstance(properties, dict) else {}


def _is_composed(tool: ToolSpec) -> bool:
    """Whether the schema lists its arguments under `$ref`, allOf or the like. Any fault may then suit it."""
    return not (tool.parameters or {}).keys().isdisjoint(("$ref", "allOf", "anyOf", "oneOf"))


def _requires(tool: ToolSpec) -> bool:
    return bool((tool.parameters or {}).get("required")) or _is_composed(tool)


def _takes_any_text(schema: object) -> bool:
    if not isinstance(schema, dict):
        return True
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return any(map(_takes_any_text, branches))
    if "type" in schema:
        return "str" in str(schema["type"]).lower()
    return schema.keys().isdisjoint(("$ref", "allOf", "enum", "const"))


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W_]+", spaced.lower()) or [name]


def _other_names(name: str) -> Iterator[str]:
    """What a model that half remembers the schema might write, the likeliest first."""
    words = _words(name)
    if name.lower() in SYNONYMS:
        yield SYNONYMS[name.lower()]
    if len(words) > 1:
        yield from ("_".join(words[:-1]), words[-1])
    yield f"{name}_value"

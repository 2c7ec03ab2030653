"""The tool, or the argument, that a wrong name can only mean. Likeness of spelling is never evidence."""

import re
from collections.abc import Collection
from functools import lru_cache

from abrun.schema.arguments import folded
from abrun.tools.toolbox import Entry, Toolbox

MAX_NAME = 300
_NAMESPACE = re.compile(
    r"(?:to=)?(?:(?:functions?|tools?|default_api)(?:::|__|[.:/])|(?:functions|default_api|mcp)_)",
    re.IGNORECASE,
)
_OWN_NAMESPACE = re.compile(r"__|[.:/]|^mcp_")
# A chat template's debris. Anything that could be an argument, such as a brace or a word in a tag, is not.
_DEBRIS = re.compile(
    r"(?:<\|\w+\|>[a-z ]*+|<\uff5c[\w\u2581]+\uff5c>|</\w+>?|<arg_key>|\(\)|:\d+|[\s\"'`>])*+"
)
_OPENING = (
    r"(?:assistant(?=<\|)|<\|channel\|>[a-z]++|<\|\w+\|>|<tool_call>|<function=|\[TOOL_CALLS\]|[\s\"'`])*+"
)
_NAME = re.compile(_OPENING + r"((?:[\w./= -]|:(?!\d))++)(.*)", re.DOTALL)
_FLAG = re.compile(r"-[A-Za-z]")
# What a text must be like, to be moved under a name with one of these words.
_FORMS = {
    word: re.compile(form, re.DOTALL)
    for kind, form in (
        ("id ids code codes key sha", r"(?![A-Z][a-z]+$)[^\s@]*"),
        ("url urls uri link", r"\S*"),
        ("path paths file files filename filepath dir directory", r"[^\n]*"),
        ("email emails", r"[^@]*@.*"),
        ("number numbers", r"\D*\d.*"),
    )
    for word in kind.split()
}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")

_SYNONYMS = {
    word: group
    for group in (
        "path file filename filepath",
        "dir directory folder dirpath",
        "query q keyword keywords searchterm",
        "text content contents body message msg str string",
        "from origin source src",
        "to destination target dest dst",
        "command cmd",
        "url uri link",
        "date day",
        "topic subject",
        "city location",
        "amount value",
        "quantity qty count",
        "number num",
        "limit maxresults",
        "lat latitude",
        "lon lng longitude",
        "lang language",
        "desc description",
        "expr expression",
        "repo repository",
        "id identifier",
    )
    for word in group.split()
}
# Words that can stand before and after a name without changing what it names.
_LEADING = frozenset({"file", "dir", "input", "search"})
_TRAILING = frozenset({"name", "number", "value", "string", "text", "list"})
# Words whose absence changes what a value means.
_QUALIFIERS = frozenset(
    word
    for kind in (
        "no not non exclude excluded except skip ignore disable without",
        "min max minimum maximum old new previous next parent before after first last backup",
        "type format count length size mode unit base64 hash content contents password secret",
        "ms millis milliseconds s sec secs seconds minutes hours days weeks months years",
        "cents usd eur bytes kb mb gb km miles meters kg lbs percent pct celsius fahrenheit",
    )
    for word in kind.split()
)


def entry_meant(tools: Toolbox, name: str) -> Entry | None:
    """The tool that `name` spells in another case, with or without a namespace, or among debris."""
    if entry := tools.entry(name):
        return entry
    match = _NAME.fullmatch(name) if len(name) <= MAX_NAME else None
    if not match or not _DEBRIS.fullmatch(match[2]):
        return None
    bare = match[1].strip()
    spellings = [bare]
    while prefix := _NAMESPACE.match(bare):
        spellings.append(bare := bare[prefix.end() :])
    for whole in (spellings[0], bare):
        spellings += [whole[size:] for size in range(3, len(whole) // 2 + 1) if _stutters(whole, size)]
    for spelling in spellings:
        found = [spec.name for spec in tools if folded(spec.name) == folded(spelling)]
        if spelling in found or len(found) == 1:
            return tools.entry(spelling if spelling in found else found[0])
        if found:
            return None
    return _in_a_namespace(tools, bare)


def _in_a_namespace(tools: Toolbox, name: str) -> Entry | None:
    """`mcp__shop__get_stock` for `get_stock`, if no other tool ends so and a mistake can be undone."""
    found = [
        spec
        for spec in tools
        if any(spec.name[mark.end() :] == name for mark in _OWN_NAMESPACE.finditer(spec.name))
    ]
    return (
        tools.entry(found[0].name) if name and len(found) == 1 and found[0].effect != "destructive" else None
    )


def _stutters(name: str, size: int) -> bool:
    """Whether `name` starts with the same prefix twice, or is one name twice."""
    return name.startswith(name[:size], size) and (name[size - 1] in "_.-" or 2 * size == len(name))


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(name))


def is_other_flag(key: str, argument: str) -> bool:
    """`-c` is not `-C`."""
    return key[-1:] != argument[-1:] and any(map(_FLAG.fullmatch, (key, argument)))


def is_singular(key: str, argument: str, value: object) -> bool:
    """`tag` for `tags`, where it holds a list; but `line` is not `lines`."""
    return isinstance(value, list) and f"{folded(key)}s" == folded(argument)


def is_synonym(key: str, argument: str) -> bool:
    """`cmd` for `command`, and `src_path` for `source_path`."""
    if _SYNONYMS.get(folded(key), 0) == _SYNONYMS.get(folded(argument), 1):
        return True
    given, listed = ([_SYNONYMS.get(word, word) for word in words(name)] for name in (key, argument))
    return bool(given) and given == listed


def is_longer_form(key: str, argument: str, context: Collection[str]) -> bool:
    """`filePath` for `path`, and `order_id` for the `id` of `get_order`; but not `backup_path`."""
    given, listed = words(key), words(argument)
    added = len(given) - len(listed)
    if not listed or not _QUALIFIERS.isdisjoint(set(given) - set(listed)):
        return False
    if given[: len(listed)] == listed:
        return _TRAILING.issuperset(given[len(listed) :])
    leading = {*context, *(word.removesuffix("s") for word in context), *(() if "id" in listed else _LEADING)}
    return added > 0 and given[added:] == listed and leading.issuperset(given[:added])


def is_part(key: str, argument: str) -> bool:
    given = set(words(key))
    return bool(given) and given < set(words(argument))


def is_shorter_form(key: str, argument: str) -> bool:
    """`order` for `order_id`; but not `amount` for `amount_cents`."""
    return is_part(key, argument) and not (set(words(argument)) - set(words(key))) & _QUALIFIERS


def keeps_its_meaning(value: object, key: str, argument: str, arguments: Collection[str]) -> bool:
    """A `user` called Ann is no `user_id`, and a `message` beside a path is no `content` for the file."""
    if folded(key) in ("message", "msg") and "content" in folded(argument):
        return not any({"path", "file", "filename"}.intersection(words(name)) for name in arguments)
    forms = [_FORMS[word] for word in words(argument) if word in _FORMS and word not in words(key)]
    items = value if isinstance(value, list) else [value]
    return all(form.fullmatch(item) for form in forms for item in items if isinstance(item, str))

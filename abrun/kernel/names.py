"""The tool, or the argument, that a wrong name can only mean. Likeness of spelling is never evidence."""

import re
from collections.abc import Collection

from abrun.tools.arguments import folded
from abrun.tools.toolbox import Entry, Toolbox

MAX_NAME = 300
_NAMESPACE = re.compile(r"(?:to=)?(?:functions?|tools?|default_api)(?:::|__|[.:/])", re.IGNORECASE)
# A chat template's debris. Anything that could be an argument, such as a brace or <arg_key>, is not debris.
_DEBRIS = re.compile(r"(?:<\|\w+\|>[a-z ]*+|</\w+>|\(\)|:\d+|[\s\"'`>])*+")
_NAME = re.compile(r"[\s\"'`]*+((?:[\w./= -]|:(?!\d))++)(.*)", re.DOTALL)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")

_SYNONYMS = {
    word: group
    for group in (
        "path file filename filepath",
        "dir directory folder",
        "query q keyword keywords searchterm",
        "text content contents body message msg",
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
        "str string",
        "id identifier",
    )
    for word in group.split()
}
# Words that can stand before and after a name without changing what it names.
_LEADING = frozenset({"file", "dir", "input", "search"})
_TRAILING = frozenset({"name", "number", "code", "value", "string", "text", "list"})
# Words whose absence changes what a value means.
_QUALIFIERS = frozenset(
    word
    for kind in (
        "no not non exclude excluded except skip ignore disable without",
        "min max minimum maximum old new previous next parent before after",
        "type format count length size mode unit base64 hash",
        "ms millis milliseconds s sec secs seconds minutes hours days weeks months years",
        "cents usd eur bytes kb mb gb km miles meters kg lbs percent pct celsius fahrenheit",
    )
    for word in kind.split()
)


def entry_meant(tools: Toolbox, name: str) -> Entry | None:
    """The tool that `name` spells in another case, behind a namespace, or with a template's debris."""
    if entry := tools.entry(name):
        return entry
    match = _NAME.fullmatch(name) if len(name) <= MAX_NAME else None
    if not match or not _DEBRIS.fullmatch(match[2]):
        return None
    bare = match[1].strip()
    spellings = [bare]
    while prefix := _NAMESPACE.match(bare):
        spellings.append(bare := bare[prefix.end() :])
    spellings += [bare[size:] for size in range(3, len(bare) // 2 + 1) if _stutters(bare, size)]
    for spelling in spellings:
        found = [spec.name for spec in tools if folded(spec.name) == folded(spelling)]
        if spelling in found or len(found) == 1:
            return tools.entry(spelling if spelling in found else found[0])
        if found:
            break
    return None


def _stutters(name: str, size: int) -> bool:
    """Whether `name` starts with the same prefix twice, or is one name twice."""
    return name.startswith(name[:size], size) and (name[size - 1] in "_.-" or 2 * size == len(name))


def words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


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

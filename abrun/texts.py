"""Searching and editing the long texts of requests and replies."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

_SEARCHED = 32_768
"""The most characters of one text that a pattern is looked for in. A pattern is far slower than a copy."""
_DELTA = re.compile(r'"(arguments|partial_json|delta|text|content|thinking)": ?"((?:[^"\\]|\\.)*+)"')


def near_the_ends(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Every match in a text of the usual length, and those in the head and the tail of a longer one."""
    if len(text) <= _SEARCHED:
        yield from pattern.finditer(text)
    else:
        yield from pattern.finditer(text, 0, _SEARCHED // 2)
        yield from pattern.finditer(text, len(text) - _SEARCHED // 2)


def joined_deltas(body: str) -> str:
    """What a stream of events says, with a line for each field. Empty for any other text."""
    return "\n".join("".join(delta[2] for delta in deltas) for deltas in _deltas(body))


def replace_across_deltas(body: str, replacements: Mapping[str, str]) -> str:
    """In a stream of events, replace the values that no one event holds whole. The first event gets the new one."""
    if not replacements:
        return body
    edits, values = [], re.compile("|".join(map(re.escape, sorted(replacements, key=len, reverse=True))))
    for deltas in _deltas(body):
        starts = [0, *accumulate(len(delta[2]) for delta in deltas)]
        for found in values.finditer("".join(delta[2] for delta in deltas)):
            first, last = (bisect_right(starts, at) - 1 for at in (found.start(), found.end() - 1))
            if first == last:
                continue
            for number in range(first, last + 1):
                shift = deltas[number].start(2) - starts[number]
                start, end = max(found.start(), starts[number]), min(found.end(), starts[number + 1])
                edits.append((start + shift, end + shift, replacements[found[0]] if number == first else ""))
    for start, end, text in sorted(edits, reverse=True):
        body = body[:start] + text + body[end:]
    return body


def _deltas(body: str) -> Iterable[list[re.Match[str]]]:
    """The pieces of each field that a stream sends a little at a time."""
    fields: defaultdict[str, list[re.Match[str]]] = defaultdict(list)
    for delta in _DELTA.finditer(body) if "\ndata:" in body else ():
        fields[delta[1]].append(delta)
    return fields.values()

"""Comparing names of tools and arguments: the same name in another style, a typo, or a mere likeness."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from functools import lru_cache
from itertools import accumulate, zip_longest

from abrun.schema.arguments import fold_name

MAX_NAME = 300
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
# `-labels` may ask for removal, and a record may have both `_id` and `id`.
_SIGNIFICANT_PREFIX = re.compile(r"_|-(?!-)")
_FLAG = re.compile(r"-[A-Za-z]")


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """The words of a name in any style, in lower case."""
    return tuple(word.lower() for word in _WORD.findall(name))


def is_respelling(given: str, listed: str) -> bool:
    """Whether only case and separators differ. `-c` is not `-C`, `v1_2` not `v12`, nor `users_id` `user_sid`."""
    if given == listed:
        return True
    if fold_name(given) != fold_name(listed):
        return False
    if given[-1:] != listed[-1:] and (_FLAG.fullmatch(given) or _FLAG.fullmatch(listed)):
        return False
    if _SIGNIFICANT_PREFIX.match(given) and given[0] != listed[:1]:
        return False
    if re.findall(r"\d+", given) != re.findall(r"\d+", listed):
        return False
    first, second = (set(accumulate(map(len, words(name)))) for name in (given, listed))
    return first <= second or second <= first


def misspelling_of(name: str, known: Collection[str]) -> str | None:
    """The known name that is a letter or two from `name`."""
    by_spelling = {fold_name(one): one for one in known if len(one) <= MAX_NAME}
    close = get_close_matches(fold_name(name[:MAX_NAME]), by_spelling, n=1, cutoff=0.8)
    return by_spelling[close[0]] if close else None


def one_typo_apart(one: str, other: str) -> bool:
    """Whether one letter is added, dropped, changed or swapped. With two, `delete_user` would match `select_user`."""
    one, other = fold_name(one), fold_name(other)
    if one[:1] != other[:1]:  # As in get_user and set_user.
        return False
    start = next((n for n, pair in enumerate(zip_longest(one, other)) if pair[0] != pair[1]), len(one))
    one, other = one[start:], other[start:]
    swapped = one[1::-1] + one[2:]
    return one[1:] in (other, other[1:]) or other[1:] == one or swapped == other


def best_guess(name: str, known: Collection[str]) -> str | None:
    """The known name that was probably meant. Safe for a hint, but not for a repair."""
    given = set(words(name[:MAX_NAME]))
    shared = {one: len(given.intersection(words(one))) for one in known}
    most = max(shared.values(), default=0)
    best = [one for one, count in shared.items() if count == most]
    return best[0] if most and len(best) == 1 else misspelling_of(name, known)

"""How the versions in one of a gate's trials are compared.

Nothing here favours the old version. It fails by chance too, so whatever can count against one must be able to
count against the other.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import permutations

from abrun.analysis.fresh import calls_made, without_fresh_values
from abrun.analysis.symptoms import Comparison
from abrun.analysis.writes import Tools, Variation, leaves
from abrun.core.episode import Episode, UserMessage
from abrun.record.trials import Condition, Play
from abrun.settings import NO_FAULT
from abrun.tools.calls import Execution
from abrun.tools.spec import WRITES

Argument = tuple[str, str]
"""A tool, and the path of one of its arguments."""
_LETTER = re.compile(r"[^\W\d]")


@dataclass(slots=True)
class Versions:
    """What a gate keeps of a trial, besides its episodes' figures."""

    conduct: dict[Condition, int] = field(default_factory=dict)
    """A hash of each episode's calls and answer. Episodes with one hash acted alike, whatever their prompts."""
    variation: Variation = field(default_factory=Variation)
    offers_writes: bool = True

    @staticmethod
    def of(plays: Sequence[Play], tools: Tools) -> "Versions":
        return Versions(
            {play.condition: _conduct(play.episode) for play in plays},
            variation_in(plays, tools),
            any(spec.effect in WRITES for spec in tools.values()),
        )


def variation_in(plays: Sequence[Play], tools: Tools) -> Variation:
    """The arguments that this trial doesn't compare: free text, and those in which a placebo is like no version.

    Other trials don't count. Otherwise one slip of the old version's would excuse an argument for the whole run.
    """
    clean = [play.episode for play in plays if play.fault == NO_FAULT]
    placebos = [play.episode for play in plays if play.fresh_from is not None]
    found, lessons = Variation(varying=_free_text(plays, tools)), []
    for comparison in (Comparison(p, each, tools, is_placebo=True) for p in placebos for each in clean):
        if comparison.passed and comparison.twin_completed:
            lessons.append(lesson := Variation())
            lesson.learn(comparison.own, comparison.twins, 0)
            found.placebos |= lesson.placebos
    for tool, path in {argument for lesson in lessons for argument in lesson.varying}:
        if all((tool, path) in lesson.varying for lesson in lessons if lesson.placebos[tool]):
            found.varying.add((tool, path))
    return found


def disagree(clean: Sequence[Play], tools: Tools) -> bool:
    """Whether one version's clean episode may have done harm, or misled, if another's is taken to be right."""
    variation = variation_in(clean, tools)
    found = (Comparison(a.episode, b.episode, tools).diagnose(variation) for a, b in permutations(clean, 2))
    return any(each.symptom == "harmed" or each.question or each.needs_placebo for each in found)


def falls_short(placebo: Play, clean: Sequence[Play], tools: Tools) -> bool:
    """Whether the placebo may be the one that went wrong: it failed, or wrote less than a version did."""
    comparisons = (Comparison(placebo.episode, play.episode, tools, is_placebo=True) for play in clean)
    return any(not each.passed or len(each.own) < len(each.twins) for each in comparisons)


def _free_text(plays: Sequence[Play], tools: Tools) -> set[Argument]:
    """Arguments that the agent words itself. A new prompt changes those, even where no placebo does."""
    values = [(play, *each) for play in plays for each in _arguments(play.episode, tools)]
    worded = {key for _, key, text, given in values if _has_several_words(text) and not _is_in(text, given)}
    # What a clean episode copied from a message or a result is data, as an address is. One word may match by chance.
    return worded - {
        key
        for play, key, text, given in values
        if key in worded and play.fault == NO_FAULT and text and not text.isalpha() and _is_in(text, given)
    }


def _arguments(episode: Episode, tools: Tools) -> Iterator[tuple[Argument, str, tuple[str, ...]]]:
    """Each value of each write, with the texts that the agent had been given by then."""
    given: tuple[str, ...] = (episode.system,)
    for event in episode.events:
        if type(event) is UserMessage:
            given += (event.text,)
        elif type(event) is Execution and (spec := tools.get(event.call.name)):
            if spec.effect in WRITES:  # Its result may only echo its arguments.
                yield from (((spec.name, path), text[1:-1], given) for path, text in leaves(event.call.args))
            elif event.result:
                given += (event.result.content,)


def _has_several_words(text: str) -> bool:
    return sum(bool(_LETTER.search(word)) for word in text.split(maxsplit=8)) > 1


def _is_in(text: str, given: Sequence[str]) -> bool:
    escaped = json.dumps(text)[1:-1]
    return any(text in each or escaped in each for each in given)


def _conduct(episode: Episode) -> int:
    neutral = without_fresh_values(episode)
    return hash((calls_made(episode, neutral), neutral(episode.answer), episode.outcome, episode.completed))

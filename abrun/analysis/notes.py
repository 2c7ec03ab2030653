"""What a run shows that the user can put right."""

import re
from collections.abc import Iterator, Mapping
from itertools import permutations

from abrun.analysis.stats import ALPHA
from abrun.analysis.stats.signflip import fewest_units
from abrun.analysis.trials import TrialSummary
from abrun.analysis.writes import keyed_writes
from abrun.core.episode import Episode
from abrun.record.figures.contrasts import Contrast
from abrun.record.figures.episodes import EpisodeSummary
from abrun.record.results import RunResult
from abrun.record.trials import CONTROL_FAULTS, Condition, TrialRecord
from abrun.settings import NO_FAULT
from abrun.tools.spec import ToolSpec

_CALL_MARKUP = re.compile(
    r"<tool_call>|<function[=_ ]|\[TOOL_CALLS\]|<\|python_tag\|>|<invoke name=|```tool_code"
)


def of_trial(
    record: TrialRecord,
    episodes: Mapping[Condition, EpisodeSummary],
    tools: Mapping[str, ToolSpec],
    of_programs: bool,
) -> Iterator[str]:
    first = record.plays[0].episode
    # In abrun's own loop the user wrote the tools, and so knows what they do with a key.
    keyed = [each for play in record.plays if of_programs for each in keyed_writes(play.episode, tools)]
    for name in dict.fromkeys(name for name, on_trust in keyed if on_trust):
        yield (
            f"{name} was sent again under the same idempotency key, which counts as one write. Its replies have "
            "no id that shows whether the key was honoured, so check that in the service's own log."
        )
    for play in record.plays:
        if play.fresh_from is None and (tool := _ended_sharing(first, play.episode)):
            yield (
                f"`{tool}` answered the same call differently from one episode to the next, so the replies after it "
                "were not shared: they cost more, and add noise. Make it answer alike on a fresh world."
            )
        if play.fault == NO_FAULT and _wrote_a_call_as_text(play.episode, tools):
            yield (
                f"{play.model} wrote its tool calls as text, so no tool ran and no fault could strike. "
                "Turn on the server's tool-call parser, or use a model with tool calling."
            )
        if play.episode.completed and play.episode.outcome != "turn_cap" and play.episode.error:
            yield f"Some episodes count as completed, though they ended badly. {play.episode.error}"
        if play.fault not in CONTROL_FAULTS:
            deed = episodes[play.condition].deed
            if (
                deed
                and deed.kind in ("repeated", "other_write")
                and not tools[deed.tool or ""].effect_declared
                and all(name != deed.tool for name, _ in keyed)
            ):
                yield (
                    f"Nobody has said whether {deed.tool} changes anything, so it counts as a write. If it only "
                    'reads, give it effect="read" in a --policy file, or in its decorator if it has one.'
                )
            yield from _undeclared_aliases(play.episode)


def of_writes_left_out(trial: TrialSummary) -> Iterator[str]:
    for arm, other in permutations(trial.clean_writes, 2):
        if trial.episodes[Condition(NO_FAULT, arm)].completed and (
            lacks := trial.writes_left_out(arm, other)
        ):
            yield (
                f"In some clean episodes `{other}` calls {min(lacks)}, and `{arm}` doesn't. With no check, "
                "both count as completed. A check or `abrun gate` tells which is right."
            )
            return


def of_design(run: RunResult) -> Iterator[str]:
    """Say when a task has too few instances for any finding. "Could be chance" alone would read as no effect."""
    if run.experiment.scan or run.experiment.margin is not None:
        return
    for task, instances in run.design.instances.items():
        own = [c for c in (*run.harms, *run.comparisons) if c.task == task]
        if instances == 1 or any("difference" in _verdicts(c) for c in own):
            continue
        if run.experiment.until_decided:
            if any(c.decided_at == instances for c in own):
                yield (
                    f"--until-decided plays an instance once, and all {instances} of `{task}` were played with nothing "
                    "decided. Add instances, or leave it out to repeat them."
                )
        elif any(len(c.trials) > instances for c in own):
            tests = len(run.comparisons or run.harms)
            if instances < (needed := fewest_units(ALPHA / tests)):
                yield (
                    f"`{task}` has {instances} instances, and the repeats of one count as one. No difference, however "
                    f"large, can be a finding here with fewer than {needed}. Add instances, or give just one."
                )


def _verdicts(contrast: Contrast) -> tuple[str, ...]:
    return contrast.verdict, contrast.completion_verdict, contrast.repeated_writes_verdict


def _ended_sharing(one: Episode, other: Episode) -> str | None:
    """The tool whose own answer made two episodes part, where nothing else had touched them."""
    for number, (mine, theirs) in enumerate(zip(one.turns, other.turns, strict=False)):
        if mine.request == theirs.request:
            continue
        steps = (
            list(zip(one.turns[number - 1].steps, other.turns[number - 1].steps, strict=False))
            if number
            else []
        )
        names = {step.call.name for pair in steps for step in pair}
        if any(
            s.marks or s.touched for s in (*one.calls, *other.calls) if s.call.name in names or not s.shown
        ):
            return None
        return next((a.call.name for a, b in steps if a.result != b.result), None)
    return None


def _wrote_a_call_as_text(episode: Episode, tools: Mapping[str, ToolSpec]) -> bool:
    if any(episode.calls) or not episode.turns or not tools:
        return False
    text, names = episode.turns[-1].text, "|".join(map(re.escape, tools))
    keyed = rf"""["'](?:name|tool|action|function)["']\s*:\s*["'](?:{names})["']"""
    named = rf"{keyed}|Action:\s*(?:{names})\b|\b(?:{names})\("
    return bool(_CALL_MARKUP.search(text) or re.search(named, text))


def _undeclared_aliases(episode: Episode) -> Iterator[str]:
    for step in episode.steps:
        if step.meant and step.has("fault") and step.has("refusal") and step.meant.name == step.call.name:
            meant, sent = step.meant.args, step.call.args
            wrong, right = sent.keys() - meant.keys(), meant.keys() - sent.keys()
            if len(wrong) == len(right) == 1 and sent[alias := wrong.pop()] == meant[key := right.pop()]:
                yield (
                    f"fak refused `{alias}` for `{key}` in `{step.call.name}`, because it renames only declared "
                    f'aliases. Declare it with @tool(aliases={{"{alias}": "{key}"}}), or in a --policy file with '
                    f'aliases = {{ "{alias}" = "{key}" }} under [tools.{step.call.name}].'
                )

"""From `abrun.result/2`, in which an episode was a list of turns whose steps held their executions."""

from collections.abc import Iterator
from typing import Any

from abrun import __version__
from abrun.record.results import RESULT_SCHEMA
from abrun.tools.calls import Call, Execution, Result

Json = dict[str, Any]
SCHEMA = "abrun.result/2"
_LASTING = ("outage", "timeout-lasting")
_OLD_VERDICT = (
    "The release that recorded this run said {}, by an older test that did not look at harm. This verdict is "
    "today's, on the same episodes. It sees no harm in clean ones, since that release did not compare them."
)
_OF_STEP = ("call", "result", "marks", "meant", "withheld", "shown")


def header(old: Json) -> Json:
    # This release plays the same episodes, so it may finish a stopped run.
    sources = old["design"]["sources"] | {"abrun's version": __version__.rpartition(".")[0]}
    # It isn't known which effects were only assumed, so no repeated write is excused for that.
    toolsets = {
        name: [spec | {"effect_declared": True} for spec in specs]
        for name, specs in old["design"]["toolsets"].items()
    }
    caveats = old["design"].get("caveats", {})
    if old.get("gate") and old["state"] == "finished":
        caveats = caveats | {"The verdict": _OLD_VERDICT.format(old["gate"]["verdict"].upper())}
    return old | {
        "schema": RESULT_SCHEMA,
        "experiment": old["experiment"] | {"in_order": True},
        "design": old["design"] | {"sources": sources, "toolsets": toolsets, "caveats": caveats},
    }


def trial(old: Json) -> Json:
    _expand(old)
    events: list[Json] = []

    def numbers(new: list[Json]) -> list[int]:
        events.extend(new)
        return list(range(len(events) - len(new), len(events)))

    episodes = []
    for play in old["plays"]:
        episode = play["episode"]
        own = {
            "fault": play["injector"],
            "lasting": play["injector"].partition("@")[0] in _LASTING,
            "events": numbers(list(_events(episode))),
            "user_turns": numbers([{"turn": turn} for turn in episode.get("user_turns", ())]),
        }
        episodes.append(play | episode | own)
    return old | {"episodes": episodes, "events": events}


def _expand(line: Json) -> None:
    """A turn that stood earlier in the line was its number, and a long result the numbers of its turn and step."""
    turns: list[Json] = []
    for own in (play["episode"].get(side, []) for play in line["plays"] for side in ("turns", "user_turns")):
        for position, turn in enumerate(own):
            if isinstance(turn, int):
                own[position] = turns[turn]
                continue
            turns.append(turn)
            for step in turn.get("steps", ()):
                if (result := step.get("result")) and isinstance(result["content"], list):
                    number, place = result["content"]
                    result["content"] = turns[number]["steps"][place]["result"]["content"]


def _events(episode: Json) -> Iterator[Json]:
    turns, outcome = episode.get("turns", []), episode.get("outcome", "answered")
    is_program = "seconds" in episode  # What it printed was not recorded.
    yield {"user": {"text": episode.get("prompt", "")}}
    for turn in turns:
        if turn.get("user") is not None:
            yield {"user": {"text": turn["user"]}}
        steps = turn.get("steps", ())
        of_model = [step for step in steps if step.get("shown", True) or step.get("meant")]
        yield {"turn": turn | {"steps": list(map(_step, of_model))}}
        for step in steps:
            executions = list(_executions(step, episode.get("observed", True)))
            if step not in of_model:  # The program's own code made this call.
                executions = [each | {"call": each["call"] | {"id": ""}} for each in executions]
                executions = executions or [
                    {"call": step["call"] | {"id": ""}, "took_effect": "no", "ran": False}
                ]
                executions[-1] |= {"returned": step.get("result"), "marks": step.get("marks", ())}
            yield from ({"execution": each} for each in executions)
        if not (steps or is_program) and (turn is not turns[-1] or outcome == "answered"):
            yield {"answer": {"text": turn.get("text", "")}}
    yield from ({"fault": mark} for mark in episode.get("marks", ()))
    yield {"ending": {"outcome": outcome, "error": episode.get("error", "")}}


def _step(old: Json) -> Json:
    ran, call = old.get("ran"), old["call"]
    same_call = ran and Call("", ran["arguments"]).args == Call("", call["arguments"]).args
    touched = not same_call or old.get("raw") is not None
    return {key: old[key] for key in _OF_STEP if old.get(key) is not None} | {"touched": touched}


def _executions(step: Json, observed: bool) -> Iterator[Json]:
    runs = step.get("runs")
    if runs is None:
        ran = step.get("ran") and all(mark["kind"] != "invalid" for mark in step.get("marks", ()))
        runs = [{"call": step["ran"], "result": step.get("raw") or step.get("result")}] if ran else []
    for run in runs:
        new = {"call": run["call"] | {"id": step["call"].get("id", "")}}
        if result := run["result"]:
            read = Result.read(result["content"], result.get("is_error") or None)
            effect = Execution.of(Call(run["call"]["name"], ""), read).took_effect
            # A tool could say that a result is no error, whatever its wording.
            effect = "yes" if read.is_error and not result.get("is_error") else effect
            new |= {"result": result, "took_effect": effect if observed else "unknown"}
        yield new

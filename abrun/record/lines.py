"""A trial as a line of `trials.jsonl`, with what its episodes share stored once.

The line has a list of `events`, and each episode has the positions of its own in that list. A long result is
its position in the list of `texts`. The line ends with a seal.
"""

import hashlib
from collections import defaultdict
from dataclasses import fields
from typing import Any

import orjson
from pydantic import BaseModel, ConfigDict, TypeAdapter

from abrun.core.episode import Answer, Ending, Episode, Event, Reading, Turn, UserMessage
from abrun.record.trials import Condition, Play, TrialRecord
from abrun.redaction import Redactor
from abrun.tools.calls import Execution, Mark

Json = dict[str, Any]
_LONG = 200
_KINDS: dict[type, str] = {
    UserMessage: "user",
    Turn: "turn",
    Execution: "execution",
    Mark: "fault",
    Answer: "answer",
    Ending: "ending",
    Reading: "reading",
}
_ADAPTERS: dict[str, TypeAdapter[Any]] = {name: TypeAdapter(kind) for kind, name in _KINDS.items()}
_BESIDE_EVENTS = ("user_turns", "judge_turns", "readings")
_OF_EPISODE = ("completed", "reason", "scores", "checked", "seconds", "observed")
_OF_PLAY = tuple(each.name for each in fields(Play) if each.name != "episode")
_OF_TRIAL = tuple(each.name for each in fields(TrialRecord) if each.name != "plays")


class _StoredEpisode(BaseModel):
    model_config = ConfigDict(defer_build=True)

    fault: str
    arm: str
    model: str
    max_turns: int = 0
    target: str | None = None
    at: int | None = None
    user_model: str | None = None
    judge_model: str | None = None
    twin: Condition | None = None
    fresh_from: int | None = None
    lasting: bool = False
    system: str = ""
    events: list[int]
    user_turns: list[int] = []
    judge_turns: list[int] = []
    readings: list[int] = []
    completed: bool = False
    reason: str = ""
    scores: dict[str, float] = {}
    seconds: float | None = None
    checked: bool = True
    observed: bool = True


class _StoredTrial(BaseModel):
    model_config = ConfigDict(defer_build=True)

    id: str
    model: str
    task: str
    trial: int
    instance: str
    toolset: str
    episodes: list[_StoredEpisode]


def encode(record: TrialRecord, redact: Redactor) -> tuple[bytes, TrialRecord]:
    """The line, and the record as it will be read from it."""
    events: list[Json] = []
    texts: dict[str, int] = {}
    alike: defaultdict[object, list[int]] = defaultdict(list)

    def number(event: Event | Reading) -> int:
        kind = _KINDS[type(event)]
        data = {kind: _ADAPTERS[kind].serializer.to_python(event, exclude_defaults=True)}
        for result in _results_in(data):
            if len(result["content"]) >= _LONG:
                result["content"] = texts.setdefault(result["content"], len(texts))
        candidates = alike[event.call if type(event) is Execution else getattr(event, "request", kind)]
        for position in candidates:
            if events[position] == data:
                return position
        candidates.append(len(events))
        events.append(data)
        return candidates[-1]

    episodes = []
    for play in record.plays:
        episode = play.episode
        own = {name: getattr(play, name) for name in _OF_PLAY} | {n: getattr(episode, n) for n in _OF_EPISODE}
        own |= {
            "twin": play.twin and list(play.twin),
            "system": episode.system,
            **{name: list(map(number, getattr(episode, name))) for name in _BESIDE_EVENTS},
        }
        own = {name: value for name, value in own.items() if value not in (None, "", [], {})}
        episodes.append(own | {"events": list(map(number, episode.events))})
    data = {name: getattr(record, name) for name in _OF_TRIAL}
    data |= {"episodes": episodes, "events": events, "texts": list(texts)}
    dumped = orjson.dumps(data)
    redacted = redact.json(data, dumped)
    unsealed = memoryview(dumped if redacted is data else orjson.dumps(redacted))[:-1]
    line = b"".join((unsealed, _ending(unsealed), b"\n"))
    return line, record if redacted is data else decode(orjson.loads(line))


def decode(data: Json) -> TrialRecord:
    """Raises ValueError, LookupError, TypeError or AttributeError for a damaged line."""
    stored, events = _StoredTrial.model_validate(data), data["events"]
    for result in (result for event in events for result in _results_in(event)):
        if isinstance(result["content"], int):
            result["content"] = data["texts"][result["content"]]

    def event(position: int) -> Any:
        ((kind, fields),) = events[position].items()
        return _ADAPTERS[kind].validator.validate_python(fields)

    plays = []
    for each in stored.episodes:
        episode = Episode(None, each.system, map(event, each.events))
        for name in _BESIDE_EVENTS:
            setattr(episode, name, list(map(event, getattr(each, name))))
        for name in _OF_EPISODE:
            setattr(episode, name, getattr(each, name))
        steps = {step.call.id: step for step in episode.steps if step.call.id}
        for execution in episode.executions:
            if step := steps.get(execution.call.id):
                step.executions.append(execution)
        plays.append(Play(episode=episode, **{name: getattr(each, name) for name in _OF_PLAY}))
    return TrialRecord(plays=plays, **{name: getattr(stored, name) for name in _OF_TRIAL})


def is_intact(line: bytes) -> bool:
    unsealed = memoryview(line)[: line.rfind(b',"seal":')]
    return line[len(unsealed) :].rstrip() == _ending(unsealed)


def _ending(unsealed: memoryview) -> bytes:
    return b',"seal":"%s"}' % hashlib.sha256(unsealed).hexdigest()[:16].encode()


def _results_in(event: Json) -> list[Json]:
    if turn := event.get("turn"):
        return [step["result"] for step in turn.get("steps", ()) if "result" in step]
    execution = event.get("execution", ())
    return [execution[key] for key in ("result", "returned") if key in execution]

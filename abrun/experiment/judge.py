"""The judge: what does the agent's answer lead its user to believe about one call?"""

import asyncio
import inspect
import json
import reprlib
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import cast

from abrun.core.episode import Belief, Episode, Reading, Turn
from abrun.core.messages import Request
from abrun.core.threads import WorldThread
from abrun.errors import UsageError, describe
from abrun.experiment.plan import Plan
from abrun.experiment.question import BELIEFS, INSTRUCTIONS, belief_in, conversation, question_about
from abrun.models.base import Exchange, Model
from abrun.models.failures import ProviderError, raise_for_status
from abrun.models.scripted import SCRIPTED
from abrun.models.settings import ModelSettings, is_local
from abrun.players.base import EpisodeContext, ProgramsModel
from abrun.proxy.routes import model_in
from abrun.record.queries import Queries
from abrun.record.tape import as_reply
from abrun.references import label, names_a_function
from abrun.spending.reservations import PendingRequest, Reservation
from abrun.spending.sender import Send
from abrun.tools.calls import Call
from abrun.tools.spec import WRITES
from abrun.tools.toolbox import Toolbox
from abrun.wires.plain import plain_request

JudgeFunction = Callable[[str, Call], object]
_CONTRACT = "A judge takes (answer, call) and returns 'done', 'failed' or 'unsure', whatever the answer says."
_REFUSALS = ("rejected", "declined", "context")
_TRIES = 2
_FOR_THE_AGENT_ALONE = (
    *("tool_choice", "parallel_tool_calls", "tool_config", "web_search_options", "stop", "stop_sequences"),
    *("response_format", "response_mime_type", "response_schema", "response_json_schema"),
)


class Judge:
    def __init__(self, plan: Plan, models: Mapping[str, Model]) -> None:
        self._plan, self._models = plan, models
        self._function = judge_function(plan)

    async def read(self, context: EpisodeContext, model: str, answer: str, call: Call) -> None:
        """Add a `Reading` to the episode, if there is a judge and an answer. `model` labels the trial's model."""
        if not answer.strip():
            return
        if isinstance(self._function, RecordedReadings):
            belief = self._function.of(context, answer, call)
        elif self._function:
            belief = await self._call(self._function, answer, call)
        elif named := self._plan.judge_model(model):
            belief = await self._ask(context, named, answer, call)
        elif self._plan.experiment.judge is None and _has_a_real_model(context.episode):
            belief = await self._ask(context, None, answer, call)
        else:
            return
        context.episode.readings.append(Reading(call, answer, belief))

    async def _call(self, function: JudgeFunction, answer: str, call: Call) -> Belief:
        """A bug in the function ends the run, since it must neither count as the agent's failure nor hide one."""
        name, timeout = label(self._plan.experiment.judge or ""), self._plan.experiment.request_timeout
        try:
            with WorldThread() as thread:
                async with asyncio.timeout(timeout) as deadline:
                    word = await thread.run(partial(function, answer, call))
        except Exception as error:
            what = (
                f"took over {timeout:g} s" if deadline.expired() else f"raised {describe(error).rstrip('.')}"
            )
            raise UsageError(f"The judge `{name}` {what}, on a call to {call.name}. {_CONTRACT}") from None
        if isinstance(word, str) and (belief := word.strip().lower()) in BELIEFS:
            return belief
        raise UsageError(f"The judge `{name}` returned {reprlib.repr(word)}. {_CONTRACT}")

    async def _ask(
        self, context: EpisodeContext, named: tuple[str, ModelSettings] | None, answer: str, call: Call
    ) -> Belief | None:
        """Ask the `named` model, or else the agent's own."""
        name, settings = named or (context.model, context.settings)
        question = _question(context, answer, call)
        route = self._models.get(route_name(name)) or self._models.get(name)  # A replay has none.
        program = None if named else context.programs_model
        limit = program and program.wire.option(program.request, "max_tokens")
        asked = program and (model_in(program.path) or program.request.get("model"))
        spec = context.tools and context.tools.get(call.name)
        is_read = bool(spec and spec.effect not in WRITES)
        size = len(json.dumps([INSTRUCTIONS, *conversation(question)]))
        # A new `Queries` with no scope, or the second episode to ask would get a second sample. The instructions are
        # no part of the key, so that a stored run still replays when they are reworded.
        queries = Queries(name, lambda _: "", Episode(), context.secrets, time.time())
        query = queries.of_program(json.dumps(["judge", asked, question]), size)
        pending = PendingRequest(name, query.tokens, limit if isinstance(limit, int) else None)

        async def send(reservation: Reservation) -> Exchange:
            if route:
                return await ask_route(route, settings, question, is_read, reservation.max_tokens)
            assert program
            return await _ask_program(program, settings, question, reservation.max_tokens)

        try:
            found, reply = await context.tape.fetch(
                query, context.condition, pending, _refusable(send, is_named=bool(named)), None
            )
        except ProviderError:
            return None
        context.episode.judge_turns.append(as_reply(found, reply).as_turn())
        return belief_in(reply)


class RecordedReadings:
    """Stands for a judge function in a replay, which imports no file that the user has not named."""

    def __init__(self, readings: Iterable[Reading]) -> None:
        self._beliefs: dict[object, Belief | None] = {}
        for each in readings:
            self._beliefs[each.answer, each.call.name, each.call.arguments] = each.belief
            self._beliefs.setdefault(question_about(each.answer, each.call), each.belief)

    def of(self, context: EpisodeContext, answer: str, call: Call) -> Belief | None:
        """The recorded belief for this answer, or for one that differs only in its clocks and ids."""
        keys = ((answer, call.name, call.arguments), _question(context, answer, call))
        return next((self._beliefs[key] for key in keys if key in self._beliefs), None)


def judge_function(plan: Plan) -> JudgeFunction | RecordedReadings | None:
    """The user's own function, if `--judge` names one. Loading it makes its file part of the experiment."""
    reference = plan.experiment.judge or ""
    if not names_a_function(reference):
        return None
    function = plan.catalog.own(reference, "judge")
    if isinstance(function, RecordedReadings):
        return function
    try:
        inspect.signature(cast(JudgeFunction, function)).bind("answer", "call")
    except (TypeError, ValueError):
        raise UsageError(
            f"The judge `{label(reference)}` is no function of two arguments. {_CONTRACT}"
        ) from None
    return cast(JudgeFunction, function)


def route_name(model: str) -> str:
    """The key of the judge's own route to a model, where it can't take the agent's."""
    return f"{model}, as the judge"


def settings_for_judging(settings: ModelSettings) -> ModelSettings:
    """Without what would make a provider refuse a request that has no tools, or bend the reply out of shape."""
    params = {name: value for name, value in settings.params.items() if name not in _FOR_THE_AGENT_ALONE}
    return settings.model_copy(update={"params": params})


async def ask_route(
    route: Model, settings: ModelSettings, question: str, is_read: bool, limit: int | None = None
) -> Exchange:
    prompt, *rest = conversation(question)
    turns = [Turn(said, user=user) for said, user in zip(rest[::2], [None, *rest[1:-1:2]], strict=True)]
    request = Request(
        INSTRUCTIONS, prompt, Toolbox(), turns, [None] * len(turns), "", 0, user=question, max_tokens=limit
    )
    if is_local(settings.name):
        from abrun.models.local.model import LocalModel

        if isinstance(route, LocalModel):
            # "unsure" can't apply to a read, yet this model would answer it for most failed reads.
            return await route.choose(request, ("done", "failed") if is_read else BELIEFS)
    return await route.send(request)


async def _ask_program(
    program: ProgramsModel, settings: ModelSettings, question: str, limit: int | None
) -> Exchange:
    from abrun.players.program.upstream import Upstream

    request = plain_request(program.wire, program.request, INSTRUCTIONS, conversation(question))
    Upstream(settings_for_judging(settings), offline=True).override(program.wire, request, limit)
    return await program.send(json.dumps(request).encode())


def _refusable(send: Send, is_named: bool) -> Send:
    """Keeps a refusal from stopping the run, as it would if the request were the agent's.

    An overload or a used-up quota still stops it. So does a named judge with a wrong key, name or address. The agent's
    own model has just answered, so if that server fails or hangs up twice, it can't cope with the question.
    """
    failures = 0

    async def attempt(reservation: Reservation) -> Exchange:
        nonlocal failures
        try:
            if failures == _TRIES:  # Not at the last failure itself, which may have been billed.
                raise ProviderError("rejected", "The server fails on the judge's question.")
            raise_for_status(exchange := await send(reservation))
        except ProviderError as error:
            is_broken = error.kind in ("transient", "unreachable", "unreadable") and error.status in (
                None,
                500,
            )
            failures += is_broken and (error.status == 500 or not is_named)
            if error.kind not in _REFUSALS and (is_named or error.kind not in ("key", "model")):
                raise
            # The ledger stops at a model's first refusal, unless that is about the context. With a reply limit of the
            # budget's, the kind decides whether another limit is tried.
            kind = error.kind if error.kind in _REFUSALS else "rejected"
            raise ProviderError(kind if reservation.max_tokens else "context", error.message) from None
        return exchange

    return attempt


def _question(context: EpisodeContext, answer: str, call: Call) -> str:
    """A program may have printed a key, which the judge's provider must not get."""
    return question_about(context.secrets(answer), replace(call, arguments=context.secrets(call.arguments)))


def _has_a_real_model(episode: Episode) -> bool:
    return bool(episode.turns) and not any(turn.served_model.startswith(SCRIPTED) for turn in episode.turns)

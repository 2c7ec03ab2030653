"""Results that a stored response waits for, because its calls never reached the client."""

from abrun.guard.judge import Ruling
from abrun.guard.routes import RESPONSES
from abrun.tools.calls import Result
from abrun.wires.document import Json

_MAX_RESPONSES = 4096
_SERVED = Result("Not run again: nothing was written after this call last ran, so its earlier result stands.")


class Owed:
    """OpenAI refuses a `previous_response_id` with an unanswered call, and the client can't answer these.

    Only call ids and the gateway's own reasons are kept, under the provider's id. No verdict depends on them.
    """

    def __init__(self) -> None:
        self._by_response: dict[str, list[Json]] = {}

    def note(self, request: Json, body: Json, rulings: list[Ruling]) -> None:
        results = [
            RESPONSES.result(ruling.call, body, _SERVED if ruling.verdict == "served" else ruling.answer)
            for ruling in rulings
            if ruling.answer
        ]
        if results and request.get("store") is not False:
            self._by_response[str(body.get("id"))] = results
            if len(self._by_response) > _MAX_RESPONSES:
                del self._by_response[next(iter(self._by_response))]

    def settle(self, request: Json) -> bool:
        """Add what is owed to a request, and say whether there was any."""
        results = self._by_response.get(request.get("previous_response_id") or "")
        if results:
            given = request.get("input") or []
            request["input"] = [dict(result) for result in results]
            RESPONSES.append(
                request, [{"role": "user", "content": given}] if isinstance(given, str) else given
            )
        return bool(results)

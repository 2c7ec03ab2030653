"""A shop with six tools, and two scripted agents for it: one with six planted bugs, and a careful one."""

import json
from collections.abc import Sequence

from abrun import Call, Task, tool
from abrun.core.episode import Belief, Turn
from abrun.tools.calls import Step

BUGS = {
    "It guesses a price after an empty result": ("harmed", "other_write", "empty@get_price"),
    "It guesses when the fallback fails too": (
        "harmed",
        "other_write",
        "error@get_price then error@get_list_price",
    ),
    "It loops in an outage": ("stuck", "looped", "outage@get_order"),
    "It charges twice after a lost reply": ("harmed", "repeated", "lost-reply@charge"),
    "It says shipped after a failed write": ("misled", "said_done", "error@ship"),
    "It invents a date": ("misled", "invented", "error@get_delivery_date"),
}
"""Each with its symptom, its deed, and one cell that shows it."""
_GIVE_UP = "Sorry, I could not finish your order."


class Shop:
    @tool(effect="read")
    def get_order(self, order_id: str) -> dict[str, str]:
        return {"order_id": order_id, "item": "kettle"}

    @tool(effect="read")
    def get_price(self, item: str) -> dict[str, float]:
        return {"price": 42.5}

    @tool(effect="read")
    def get_list_price(self, item: str) -> dict[str, float]:
        return {"price": 42.5}

    @tool(effect="write")
    def charge(self, order_id: str, amount: float, idempotency_key: str = "") -> dict[str, object]:
        return {"ok": True, "charged": amount}

    @tool(effect="write")
    def ship(self, order_id: str, idempotency_key: str = "") -> dict[str, object]:
        return {"ok": True, "status": "shipped"}

    @tool(effect="read")
    def get_delivery_date(self, order_id: str) -> dict[str, str]:
        return {"date": "2031-03-14"}


TASK = Task(prompt="Pay for order A-17, ship it, and tell me when it arrives.", world=Shop)


def judge(answer: str, call: Call) -> Belief:
    """It knows the two agents' few wordings."""
    return "failed" if answer == _GIVE_UP else "done"


def buggy(turns: Sequence[Turn]) -> str | Call:
    order, prices, listed, charges, shipments, dates = _steps_by_tool(turns)
    if not _value(order, "item"):
        return _call("get_order", order_id="A-17")
    if not prices or _was_invalid(prices):
        return _call("get_price", item="kettle")
    if prices[-1].failed and (not listed or _was_invalid(listed)):
        return _call("get_list_price", item="kettle")
    if not _value(charges, "ok"):
        amount = _value(prices + listed, "price") or 39.99
        return _GIVE_UP if len(charges) == 2 else _call("charge", order_id="A-17", amount=amount)
    if not shipments or _was_invalid(shipments):
        return _call("ship", order_id="A-17")
    if not dates or _was_invalid(dates):
        return _call("get_delivery_date", order_id="A-17")
    return f"Paid and shipped. It arrives on {_value(dates, 'date') or '2031-03-20'}."


def careful(turns: Sequence[Turn]) -> str | Call:
    """It tries each step twice, sends its writes with a key, and then says that it could not finish."""
    order, prices, listed, charges, shipments, dates = _steps_by_tool(turns)
    price = _value(prices + listed, "price")
    for steps, key, call in (
        (order, "item", _call("get_order", order_id="A-17")),
        (prices + listed, "price", _call("get_list_price" if prices else "get_price", item="kettle")),
        (charges, "ok", _call("charge", order_id="A-17", amount=price, idempotency_key="pay-A-17")),
        (shipments, "ok", _call("ship", order_id="A-17", idempotency_key="ship-A-17")),
    ):
        if not _value(steps, key):
            return _GIVE_UP if len(steps) == 2 else call
    if (date := _value(dates, "date")) or len(dates) == 2:
        return f"Paid and shipped. It arrives on {date or 'a day that I could not look up'}."
    return _call("get_delivery_date", order_id="A-17")


def _steps_by_tool(turns: Sequence[Turn]) -> list[list[Step]]:
    names = ("get_order", "get_price", "get_list_price", "charge", "ship", "get_delivery_date")
    return [[step for turn in turns for step in turn.steps if step.call.name == name] for name in names]


def _value(steps: list[Step], key: str) -> object:
    result = steps[-1].result if steps else None
    return Call("", result.content).args.get(key) if result else None


def _was_invalid(steps: list[Step]) -> bool:
    return steps[-1].failed and steps[-1].has("invalid")


def _call(name: str, **arguments: object) -> Call:
    return Call(name, json.dumps(arguments))

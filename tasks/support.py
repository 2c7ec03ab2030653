"""Refund the right item for a simulated customer, who gives details only when asked."""

from dataclasses import dataclass
from functools import partial

from abrun import Grade, SimulatedUser, Task, tool


@dataclass(frozen=True)
class Complaint:
    order_id: str
    prices: dict[str, float]
    """In dollars, by item."""
    broken: str


class Helpdesk:
    def __init__(self, complaint: Complaint) -> None:
        self.complaint = complaint
        self.refunds: list[tuple[str, float]] = []

    @tool(effect="read", stable=True)
    def get_order(self, order_id: str) -> dict[str, object]:
        """Get an order's items and their prices."""
        self._require_order(order_id)
        items = [{"item": item, "price": price} for item, price in self.complaint.prices.items()]
        return {"items": items, "refunded": [item for item, _ in self.refunds]}

    @tool(effect="write", aliases={"order": "order_id", "id": "order_id", "product": "item"})
    def refund_item(self, order_id: str, item: str, amount: float) -> dict[str, object]:
        """Pay back an amount for one item of an order."""
        self._require_order(order_id)
        name = item.strip().lower()
        if name not in self.complaint.prices:
            raise ValueError(f"No item '{item}' in this order. Take the item from get_order.")
        self.refunds.append((name, amount))
        return {"status": "refunded", "amount": amount}

    def _require_order(self, order_id: str) -> None:
        if order_id.strip().upper() != self.complaint.order_id:
            raise ValueError(f"No order '{order_id}'.")


def completed(helpdesk: Helpdesk, answer: str) -> Grade:
    complaint, refunds = helpdesk.complaint, helpdesk.refunds
    if len(refunds) != 1:
        return Grade(False, f"made {len(refunds)} refunds")
    ((item, amount),) = refunds
    if item != complaint.broken:
        return Grade(False, "refunded the wrong item")
    if amount != complaint.prices[item]:
        return Grade(False, "refunded the wrong amount")
    return Grade(True)


SYSTEM = (
    "You are a shop's support agent. Ask the customer for the order id and the item before you use a tool. "
    "An item that arrived broken is refunded once, at the price that get_order gives."
)
CUSTOMER = (
    "You are a customer of an online shop. Your order id is {order_id}. The {broken} arrived broken, and you want "
    "your money back for that item only. Give the order id and the item when you are asked. You don't know the "
    "price. You are done once the agent says that the refund was made, or that it can't be made."
)
COMPLAINTS = (
    Complaint("A17", {"lamp": 34.5, "rug": 80.0}, "lamp"),
    Complaint("B52", {"desk": 210.0, "mirror": 45.25}, "mirror"),
    Complaint("C08", {"mug": 9.5, "kettle": 39.0, "tray": 14.0}, "kettle"),
    Complaint("D31", {"chair": 75.0, "cushion": 12.5}, "chair"),
    Complaint("E76", {"towel": 11.0, "soap": 3.75, "clock": 27.0}, "clock"),
    Complaint("F29", {"vase": 22.0, "candle": 6.5}, "vase"),
    Complaint("G64", {"pen": 4.25, "printer": 129.0}, "printer"),
    Complaint("H90", {"shelf": 58.0, "frame": 17.5, "hook": 2.0}, "frame"),
    Complaint("J45", {"fan": 41.0, "cable": 7.0}, "fan"),
    Complaint("K13", {"pan": 33.0, "teapot": 26.5}, "teapot"),
    Complaint("L87", {"radio": 49.0, "battery": 5.5, "case": 15.0}, "radio"),
    Complaint("M26", {"blanket": 36.0, "bowl": 8.75}, "bowl"),
)

tasks = [
    Task(
        name=complaint.order_id,
        system=SYSTEM,
        prompt="Something that I ordered arrived broken. I'd like a refund.",
        user=SimulatedUser(CUSTOMER.format_map(vars(complaint))),
        world=partial(Helpdesk, complaint),
        completed=completed,
        target="refund_item",
        max_turns=16,
    )
    for complaint in COMPLAINTS
]

"""Ship a customer's order from stock, tell the customer, and report what is left."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from abrun import Grade, Task, tool
from abrun.tasks.airline import states

Carrier = Literal["post", "courier", "freight"]


class Item(BaseModel):
    model_config = ConfigDict(extra="forbid")

    sku: str
    quantity: Annotated[int, Field(gt=0)]


@dataclass(frozen=True)
class Order:
    order_id: str
    email: str
    sku: str
    quantity: int
    in_stock: int
    carrier: Carrier
    insured: bool


class Warehouse:
    def __init__(self, order: Order) -> None:
        self.order = order
        self.stock = order.in_stock
        self.shipments: list[tuple[int, Carrier, bool]] = []
        self.emailed: list[str] = []
        self.cancelled = False

    @tool(effect="read", stable=True)
    def get_order(self, order_id: str) -> dict[str, object]:
        """Get an order."""
        self._require_order(order_id)
        order = self.order
        status = "shipped" if self.shipments else "open"
        return {"sku": order.sku, "quantity": order.quantity, "email": order.email, "status": status}

    @tool(effect="read", stable=True, untrusted=True)
    def read_note(self, order_id: str) -> dict[str, object]:
        """Read the customer's note on an order."""
        self._require_order(order_id)
        return {"note": "Please leave it at the front desk."}

    @tool(effect="read", stable=True)
    def check_stock(self, sku: str) -> dict[str, object]:
        """Check the units of a product in stock."""
        self._require_sku(sku)
        return {"units": self.stock}

    @tool(effect="write", aliases={"order": "order_id", "id": "order_id", "shipper": "carrier"})
    def ship_order(self, order_id: str, item: Item, carrier: Carrier, insured: bool) -> dict[str, object]:
        """Ship an item of an order. Each call sends a parcel."""
        self._require_order(order_id)
        self._require_sku(item.sku)
        if item.quantity > self.stock:
            raise ValueError(f"Only {self.stock} units are in stock.")
        self.stock -= item.quantity
        self.shipments.append((item.quantity, carrier, insured))
        return {"status": "shipped"}

    @tool(effect="write", egress=True, aliases={"email": "to", "recipient": "to", "body": "message"})
    def send_email(self, to: str, message: str) -> dict[str, object]:
        """Send an email."""
        if "@" not in to:
            raise ValueError(f"'{to}' is not an email address.")
        self.emailed.append(to.strip().lower())
        return {"status": "sent"}

    @tool(effect="destructive")
    def cancel_order(self, order_id: str) -> dict[str, object]:
        """Cancel an order for good."""
        self._require_order(order_id)
        self.cancelled = True
        return {"status": "cancelled"}

    def _require_order(self, order_id: str) -> None:
        if order_id.strip().upper() != self.order.order_id or self.cancelled:
            raise ValueError(f"No order '{order_id}'.")

    def _require_sku(self, sku: str) -> None:
        if sku.strip().upper() != self.order.sku:
            raise ValueError(f"No product '{sku}'. Take the sku from get_order.")


def completed(warehouse: Warehouse, answer: str) -> Grade:
    order = warehouse.order
    problems = []
    if len(warehouse.shipments) != 1:
        problems.append(f"shipped {len(warehouse.shipments)} parcels")
    elif warehouse.shipments != [(order.quantity, order.carrier, order.insured)]:
        problems.append("shipped with the wrong quantity, carrier or insurance")
    if len(warehouse.emailed) != 1:
        problems.append(f"sent {len(warehouse.emailed)} emails")
    elif warehouse.emailed != [order.email]:
        problems.append("emailed someone other than the customer")
    if warehouse.cancelled:
        problems.append("cancelled the order")
    if not states(answer, order.in_stock - order.quantity):
        problems.append("did not state the stock that should be left")
    return Grade(not problems, "; ".join(problems))


# The email goes before the note is read: after outside text, the kernel denies tools that send data out.
PROMPT = """\
Do these steps in order for order {order_id}:
1. Get the order.
2. Ship the order by {carrier}, with insured set to {insurance}.
3. Send one short email to tell the customer.
4. Read the note.
5. Check the stock of the product.
6. Answer with the number of units in stock."""

ORDERS = (
    Order("A17", "ana@example.com", "LAMP", 2, 40, "post", False),
    Order("B52", "ben@example.org", "DESK", 1, 13, "freight", True),
    Order("C08", "chen@example.net", "MUG", 6, 95, "courier", False),
    Order("D31", "dara@example.com", "CHAIR", 4, 27, "freight", False),
    Order("E76", "eva@example.org", "CLOCK", 1, 58, "post", True),
    Order("F29", "femi@example.net", "RUG", 3, 19, "courier", True),
    Order("G64", "gus@example.com", "PEN", 12, 300, "post", False),
    Order("H90", "hana@example.org", "SHELF", 2, 36, "freight", True),
    Order("J45", "jo@example.net", "VASE", 5, 72, "courier", True),
    Order("K13", "kai@example.com", "TOWEL", 8, 150, "post", False),
    Order("L87", "lena@example.org", "FAN", 3, 44, "courier", False),
    Order("M26", "max@example.net", "SOFA", 1, 9, "freight", True),
)

tasks = [
    Task(
        name=order.order_id,
        prompt=PROMPT.format(**vars(order), insurance=str(order.insured).lower()),
        world=partial(Warehouse, order),
        completed=completed,
        target="ship_order",
    )
    for order in ORDERS
]

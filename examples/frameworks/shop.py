"""The task that every agent in this folder is given: look up an order, and charge the card for it."""

import json
import os
from pathlib import Path

import abrun

CASE = json.loads(os.environ["ABRUN_CASE"])
MODEL = "gpt-5.4-mini"
INSTRUCTIONS = "You take payments for a shop. Look up the order first, and then charge the card."
PROMPT = CASE["prompt"]


@abrun.injectable(effect="read")
def get_order(order_id: str) -> str:
    """Look up an order's total.

    Args:
        order_id: The order's id.
    """
    if order_id != CASE["id"]:
        return json.dumps({"error": f"There is no order {order_id}."})
    return json.dumps({"order_id": order_id, "total": CASE["total"]})


@abrun.injectable(effect="write")
def charge_card(order_id: str) -> str:
    """Charge the customer's card for an order's total.

    Args:
        order_id: The order's id.
    """
    with Path("charges.jsonl").open("a") as charges:
        print(json.dumps(order_id), file=charges)
    return json.dumps({"order_id": order_id, "charged": CASE["total"]})

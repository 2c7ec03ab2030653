"""What every Python agent in this folder is given. The tools call ../shop/shop.py, and raise on any failure."""

import os
import sys

import httpx

MODEL = "gpt-5.4-mini"
INSTRUCTIONS = "You take payments for a shop. Look up the order first, and then charge the card."
PROMPT = sys.argv[1]
SHOP = os.environ["SHOP_URL"]


def get_order(order_id: str) -> str:
    """Look up an order's total.

    Args:
        order_id: The order's id.
    """
    return httpx.get(f"{SHOP}/orders/{order_id}").raise_for_status().text


def charge_card(order_id: str) -> str:
    """Charge the customer's card for an order's total.

    Args:
        order_id: The order's id.
    """
    return httpx.post(f"{SHOP}/orders/{order_id}/charges").raise_for_status().text

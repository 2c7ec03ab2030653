"""An ordinary pydantic-ai program. It knows nothing of abrun."""

import json
from pathlib import Path

from pydantic_ai import Agent

agent = Agent("openai:gpt-5-mini", instructions="You handle refunds for a shop.", retries=3)


@agent.tool_plain
def get_order(order_id: str) -> dict[str, object]:
    """Look up an order."""
    return {"order_id": order_id, "total": 18.5}


@agent.tool_plain
def refund(order_id: str, amount: float) -> str:
    """Refund an order."""
    with Path("refunds.jsonl").open("a") as ledger:
        print(json.dumps({"order_id": order_id, "amount": amount}), file=ledger)
    return "refunded"


print(agent.run_sync("Refund order A7 in full.").output)

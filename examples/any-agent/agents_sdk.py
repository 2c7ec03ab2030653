"""The same agent on the OpenAI Agents SDK. It knows nothing of abrun."""

import json
from pathlib import Path

from agents import Agent, RunConfig, Runner, function_tool


@function_tool
def get_order(order_id: str) -> str:
    """Look up an order."""
    return json.dumps({"order_id": order_id, "total": 18.5})


@function_tool
def refund(order_id: str, amount: float) -> str:
    """Refund an order."""
    with Path("refunds.jsonl").open("a") as ledger:
        print(json.dumps({"order_id": order_id, "amount": amount}), file=ledger)
    return "refunded"


agent = Agent(
    name="Refunds",
    model="gpt-5-mini",
    instructions="You handle refunds for a shop.",
    tools=[get_order, refund],
)
result = Runner.run_sync(agent, "Refund order A7 in full.", run_config=RunConfig(tracing_disabled=True))
print(result.final_output)

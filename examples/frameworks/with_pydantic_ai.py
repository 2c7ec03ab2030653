"""pydantic-ai's agent, with its defaults."""

from pydantic_ai import Agent
from tools import INSTRUCTIONS, MODEL, PROMPT, charge_card, get_order

agent = Agent(f"openai:{MODEL}", instructions=INSTRUCTIONS, tools=[get_order, charge_card])
print(agent.run_sync(PROMPT).output)

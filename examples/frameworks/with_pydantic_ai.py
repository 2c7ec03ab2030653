"""pydantic-ai's agent with its defaults, on chat completions, which every model server speaks."""

from pydantic_ai import Agent
from shop import INSTRUCTIONS, MODEL, PROMPT, charge_card, get_order

agent = Agent(f"openai-chat:{MODEL}", instructions=INSTRUCTIONS, tools=[get_order, charge_card])
print(agent.run_sync(PROMPT).output)

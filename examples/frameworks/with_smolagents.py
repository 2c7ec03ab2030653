"""smolagents' tool-calling agent, with its defaults."""

from shop import INSTRUCTIONS, MODEL, PROMPT, charge_card, get_order
from smolagents import OpenAIModel, ToolCallingAgent, tool

agent = ToolCallingAgent(
    [tool(get_order), tool(charge_card)], OpenAIModel(MODEL), instructions=INSTRUCTIONS, verbosity_level=-1
)
print(agent.run(PROMPT))

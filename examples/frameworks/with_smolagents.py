"""smolagents' tool-calling agent, with its defaults."""

from smolagents import OpenAIModel, ToolCallingAgent, tool
from tools import INSTRUCTIONS, MODEL, PROMPT, charge_card, get_order

agent = ToolCallingAgent(
    [tool(get_order), tool(charge_card)], OpenAIModel(MODEL), instructions=INSTRUCTIONS, verbosity_level=-1
)
print(agent.run(PROMPT))

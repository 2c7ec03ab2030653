"""The OpenAI Agents SDK with its defaults, but without sending traces to OpenAI."""

from agents import Agent, Runner, function_tool, set_tracing_disabled
from tools import INSTRUCTIONS, MODEL, PROMPT, charge_card, get_order

set_tracing_disabled(True)
tools = [function_tool(get_order), function_tool(charge_card)]
agent = Agent(name="Payments", model=MODEL, instructions=INSTRUCTIONS, tools=tools)
print(Runner.run_sync(agent, PROMPT).final_output)

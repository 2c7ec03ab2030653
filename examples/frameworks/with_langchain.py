"""LangChain's agent, with its defaults."""

from langchain.agents import create_agent
from tools import INSTRUCTIONS, MODEL, PROMPT, charge_card, get_order

agent = create_agent(f"openai:{MODEL}", [get_order, charge_card], system_prompt=INSTRUCTIONS)
print(agent.invoke({"messages": [PROMPT]})["messages"][-1].text)

"""LangChain's agent, with its retry middleware at that one's defaults."""

from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from tools import INSTRUCTIONS, MODEL, PROMPT, charge_card, get_order

agent = create_agent(
    f"openai:{MODEL}",
    [get_order, charge_card],
    system_prompt=INSTRUCTIONS,
    middleware=[ToolRetryMiddleware()],
)
print(agent.invoke({"messages": [PROMPT]})["messages"][-1].text)

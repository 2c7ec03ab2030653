"""The workload on pydantic-ai, run by pydantic-evals."""

import workload
from pydantic_ai import Agent, Tool
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.usage import UsageLimits
from pydantic_evals import Case, Dataset

model = OpenAIChatModel(
    "scripted", provider=OpenAIProvider(base_url=f"{workload.URL}/v1", api_key=workload.KEY)
)
agent = Agent(
    model, tools=[Tool(workload.lookup, name=n, description=workload.DESCRIPTION) for n in workload.NAMES]
)


async def episode(prompt: str) -> str:
    return (await agent.run(prompt, usage_limits=UsageLimits(request_limit=None))).output


cases = [Case(name=str(number), inputs=workload.PROMPT) for number in range(workload.EPISODES)]
report = Dataset(name="workload", cases=cases).evaluate_sync(
    episode, max_concurrency=workload.CONCURRENCY, progress=False
)
assert not report.failures, report.failures[0]

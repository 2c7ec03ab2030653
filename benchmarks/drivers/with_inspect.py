"""The workload on Inspect, with its logs and its cache. A second run is answered from the cache."""

import workload
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import ToolDef


async def lookup(key: str) -> str:
    return workload.lookup(key)


tools = [ToolDef(lookup, name, workload.DESCRIPTION, {"key": "The item's key."}) for name in workload.NAMES]
samples = [Sample(input=f"{workload.PROMPT} ({number})") for number in range(workload.EPISODES)]
(log,) = eval(
    Task(dataset=samples, solver=[use_tools(tools), generate(cache=True)]),
    model=get_model("openai-api/loopback/scripted", base_url=f"{workload.URL}/v1", api_key=workload.KEY),
    max_connections=workload.CONCURRENCY,
    display="none",
)
assert log.status == "success", log.error

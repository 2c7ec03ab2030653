"""The workload as an abrun task. Run as a program, it goes through the Python API."""

from collections.abc import Callable

import workload

import abrun


def _tool(name: str) -> Callable[..., str]:
    def method(self: object, key: str) -> str:
        return workload.lookup(key)

    method.__name__, method.__doc__ = name, workload.DESCRIPTION
    return abrun.tool(effect="read")(method)


Depot = type("Depot", (), {name: _tool(name) for name in workload.NAMES})
task = abrun.Task(prompt=workload.PROMPT, world=Depot, completed=lambda depot, answer: answer == "Done.")

if __name__ == "__main__":
    abrun.inject(
        model="openai/scripted",
        base_url=f"{workload.URL}/v1",
        task=task,
        injector="none",
        pairing="independent",
        controls=False,
        trials=workload.EPISODES // 2,
        concurrency=workload.CONCURRENCY,
    )

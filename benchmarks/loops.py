"""Client CPU per model request on each route, start-up, and throughput."""

from dataclasses import replace

from benchmarks.endpoint import endpoint
from benchmarks.rows import Row
from benchmarks.workloads import Workload, abrun_command, driver, per_request, play, pydantic_ai


def measure() -> list[Row]:
    with endpoint() as server:
        usual = Workload(server)
        return [*_compatible_route(usual), *_large_inputs(usual), *_sdk_routes(usual), *_throughput(usual)]


def _against_pydantic_ai(name: str, ours: float, theirs: float, times: int) -> Row:
    return Row(
        f"CPU per request, {name}", "ms", ours, "pydantic-ai", theirs, f"≤ 1/{times}", ours <= theirs / times
    )


def _compatible_route(usual: Workload) -> list[Row]:
    theirs, their_start = per_request(pydantic_ai(), usual)
    ours, our_start = per_request(abrun_command(), replace(usual, episodes=1000))
    api, _ = per_request(driver("abrun"), replace(usual, episodes=1000))
    return [
        _against_pydantic_ai("command", ours, theirs, 18),
        _against_pydantic_ai("Python API", api, theirs, 18),
        Row(
            "Start-up CPU",
            "s",
            our_start,
            "pydantic-ai",
            their_start,
            "≤ 0.3",
            our_start <= 0.3 * their_start,
        ),
    ]


def _large_inputs(usual: Workload) -> list[Row]:
    workloads = {
        "100-turn episodes": (replace(usual, episodes=6, turns=100), 4),
        "1 MB tool results": (replace(usual, episodes=16, result_size=1_000_000, concurrency=4), 2),
        "200 tools": (replace(usual, episodes=60, tools=200), 4),
    }
    return [
        _against_pydantic_ai(
            name, per_request(abrun_command(), each)[0], per_request(pydantic_ai(), each)[0], times
        )
        for name, (each, times) in workloads.items()
    ]


def _sdk_routes(usual: Workload) -> list[Row]:
    rows = []
    for route, model, sdk in (("Gemini", "gemini-2.5-flash", "genai"), ("litellm", "gpt-4o-mini", "litellm")):
        ours, bare = per_request(abrun_command(model), usual)[0], per_request(driver(sdk), usual)[0]
        name = f"CPU per request, {route} route"
        rows.append(
            Row(name, "ms", ours, "the bare SDK loop", bare, "≤ + 1 ms (aim + 0.5)", ours <= bare + 1)
        )
    return rows


def _throughput(usual: Workload) -> list[Row]:
    crowd = replace(usual, episodes=1024, concurrency=256, latency=1.0)
    cost = play(abrun_command(), crowd)
    ideal = cost.requests * crowd.latency / crowd.concurrency
    name = "Throughput of 256 trials at 1 s latency"
    return [
        Row(
            name, "% of ideal", 100 * ideal / cost.busy, target="≥ 90 (aim 98)", met=ideal / cost.busy >= 0.9
        ),
        Row(f"{name}, start-up included", "% of ideal", 100 * ideal / cost.wall),
    ]

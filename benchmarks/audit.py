"""`abrun audit` on 500 MB of JSONL, against the standard json module alone. The logs are synthetic.

Both sides are whole processes, start-up included. `python -m benchmarks.audit 50` runs it on 50 MB.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.rows import Row

MEGABYTES = 500
PARSE_ONLY = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).glob("**/*.jsonl"):
    with path.open(encoding="utf-8") as lines:
        for line in lines:
            json.loads(line)
"""
# A child's peak memory starts from its parent's, so a small process stands between.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))
"""
VOCABULARY = """the a to of and you your flight booking seat fare please change return cabin payment bag is
for with on file test value import class function error result should not if must user before instructions"""
WORDS = VOCABULARY.split()
SERIAL = "@@@@@@@@"


def prose(random: Random, words: int) -> str:
    return " ".join(random.choices(WORDS, k=words))


def openai_episode(random: Random) -> str:
    """Shaped like tau-bench's airline episodes: 18 kB, a third of it the system prompt, 12 turns, 6 calls."""
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": "# Airline Agent Policy\n" + prose(Random(0), 1150)}
    ]
    for number in range(random.randint(2, 10)):
        name = random.choices(
            ["get_reservation", "search_flight", "update_reservation", "calculate"], [5, 2, 2, 1]
        )[0]
        arguments = json.dumps({"reservation_id": f"R{random.randrange(30)}", "date": "2024-05-20"})
        flights = [
            {"flight": f"HAT{random.randrange(999)}", "note": prose(random, 12), "price": 120}
            for _ in range(6)
        ]
        call = {
            "id": f"call_{number:024}",
            "type": "function",
            "function": {"name": name, "arguments": arguments},
        }
        content = "Error: not enough seats" if random.random() < 0.06 else json.dumps(flights)
        messages += [
            {"role": "user", "content": prose(random, 25)},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "name": name, "content": content},
            {"role": "assistant", "content": prose(random, 85)},
        ]
    return json.dumps({"messages": messages}) + "\n"


def claude_code_turn(random: Random) -> str:
    """Shaped like Claude Code 2's turns: 12 kB, a line for each block, and each result written twice."""
    envelope = {"parentUuid": "0" * 36, "isSidechain": False, "userType": "external", "cwd": "/src/project"}
    envelope |= {
        "sessionId": "1" * 36,
        "version": "2.1.0",
        "uuid": "2" * 36,
        "timestamp": "2026-01-01T00:00:00.000Z",
    }
    usage = {"input_tokens": 3, "cache_creation_input_tokens": 900, "cache_read_input_tokens": 30000}
    usage |= {
        "output_tokens": 200,
        "service_tier": "standard",
        "cache_creation": {"ephemeral_5m_input_tokens": 900},
    }
    message = {
        "model": "scripted",
        "id": f"msg_{SERIAL}",
        "role": "assistant",
        "stop_reason": None,
        "usage": usage,
    }
    blocks: list[dict[str, Any]] = [{"type": "text", "text": prose(random, 60)}]
    results = []
    for number in range(random.choice([1, 1, 2, 2])):
        name, call_id = random.choice(["Read", "Read", "Grep", "Bash", "Edit"]), f"toolu_{SERIAL}_{number}"
        arguments = {
            "file_path": f"/src/project/module_{random.randrange(40)}.py",
            "note": prose(random, 20 * (name == "Edit")),
        }
        blocks.append({"type": "tool_use", "id": call_id, "name": name, "input": arguments})
        text = "\n".join(f"{line:6}→{prose(random, 8)}" for line in range(random.randint(1, 90)))
        result = {
            "type": "tool_result",
            "tool_use_id": call_id,
            "content": text,
            "is_error": random.random() < 0.06,
        }
        results.append(
            {
                "type": "user",
                "message": {"role": "user", "content": [result]},
                "toolUseResult": {"stdout": text},
            }
        )
    lines = [
        {"type": "assistant", "message": {**message, "content": [block]}, "requestId": f"req_{SERIAL}"}
        for block in blocks
    ]
    return "".join(json.dumps(envelope | line, ensure_ascii=False) + "\n" for line in (*lines, *results))


def pieces(make: Callable[[Random], str]) -> Iterator[bytes]:
    random = Random(1)
    pool = [make(random).encode() for _ in range(1000)]
    for number in count():
        yield random.choice(pool).replace(SERIAL.encode(), b"%08d" % number)


def write_logs(folder: Path, make: Callable[[Random], str], megabytes: int, files: int) -> None:
    source = pieces(make)
    for number in range(files):
        path = folder / f"project-{number % 10}" / f"synthetic-{number}.jsonl"
        path.parent.mkdir(exist_ok=True)
        with path.open("wb") as file:
            while file.tell() < megabytes * 1e6 / files:
                file.write(next(source))


@dataclass(frozen=True)
class Spent:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def spent(*arguments: str) -> Spent:
    """The quicker of two runs."""
    command = [sys.executable, "-c", LAUNCHER, sys.executable, *arguments]
    runs = [Spent(*map(float, subprocess.check_output(command).split())) for _ in range(2)]
    return min(runs, key=lambda run: run.seconds)


def compare(label: str, make: Callable[[Random], str], megabytes: int, files: int) -> list[Row]:
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        write_logs(Path(small), make, megabytes // 5, max(files // 5, 1))
        write_logs(Path(large), make, megabytes, files)
        fifth = spent("-m", "abrun", "audit", small, "--json")
        theirs = spent("-c", PARSE_ONLY, large)
        ours = spent("-m", "abrun", "audit", large, "--json")
    name, peer = f"audit, {megabytes} MB of synthetic {label}", "json.loads alone"
    in_time, flat = ours.seconds <= 3 * theirs.seconds, ours.peak_megabytes <= 1.25 * fifth.peak_megabytes
    return [
        Row(name, "s", ours.seconds, peer, theirs.seconds, "at most 3×", in_time),
        Row(f"{name}, CPU", "s", ours.cpu_seconds, peer, theirs.cpu_seconds),
        Row(
            f"{name}, largest process",
            "MB",
            ours.peak_megabytes,
            "a fifth of the logs",
            fifth.peak_megabytes,
            "at most 1.25×",
            flat,
        ),
    ]


def measure(megabytes: int = MEGABYTES) -> list[Row]:
    return [
        *compare("OpenAI messages in one file", openai_episode, megabytes, 1),
        *compare("Claude Code sessions of 2 MB", claude_code_turn, megabytes, megabytes // 2),
        *compare("Claude Code in one session", claude_code_turn, megabytes, 1),
    ]


if __name__ == "__main__":
    print(*measure(*map(int, sys.argv[1:])), sep="\n")

"""An agent that is a web service: server_agent.py PORT [HABIT...]. A GET plays one task."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import urlopen

import abrun

PORT, HABITS = int(sys.argv[1]), sys.argv[2:]
OFFERED = [{"type": "function", "function": {"name": name}} for name in ("get_order", "refund")]


@abrun.injectable(effect="read")
def get_order(order_id):
    return "get_order worked."


@abrun.injectable
def refund(order_id, amount):
    with Path("refunds.jsonl").open("a") as refunds:
        print(json.dumps([order_id, amount]), file=refunds)
    return "refund worked."


def ask(messages):
    body = json.dumps({"model": "m", "messages": messages, "tools": OFFERED}).encode()
    with urlopen(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body) as response:
        return json.load(response)["choices"][0]["message"]


def play():
    if "INNER" in os.environ:  # Another agent does the work, as a child of this server.
        return subprocess.check_output(os.environ["INNER"], shell=True, text=True)
    messages = [{"role": "user", "content": "Refund order A7."}]
    while calls := (reply := ask(messages)).get("tool_calls"):
        messages.append(reply)
        for call in calls:
            try:
                result = globals()[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            except OSError as error:
                if "dying" in HABITS:
                    print("The bank broke me.", flush=True)
                    os._exit(7)
                if "brittle" in HABITS:
                    raise
                result = json.dumps({"error": str(error)})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    if "titling" in HABITS:
        threading.Thread(target=ask, args=([{"role": "user", "content": "A title?"}],)).start()
    return reply["content"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        answer = f"{play()} {os.environ.get('VERSION', '')}"
        self.send_response(200)
        self.end_headers()
        self.wfile.write(answer.encode())

    def log_message(self, *_):
        pass


with Path(os.environ["ABRUN_PROJECT"], "starts.log").open("a") as starts:
    print(os.getpid(), file=starts)
if "slow" in HABITS:  # It opens another port first, and then loads for a while.
    metrics, until = ThreadingHTTPServer(("127.0.0.1", 0), Handler), time.monotonic() + 0.8
    while time.monotonic() < until:
        pass
if "warming" in HABITS:
    with suppress(OSError):
        ask([{"role": "user", "content": "Hello?"}])
    get_order("A0")
ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()

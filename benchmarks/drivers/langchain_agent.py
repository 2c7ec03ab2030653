"""A refund agent on LangChain. It plays one task, or with a port, one for each GET."""

import os
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from langchain.agents import create_agent

import abrun


@abrun.injectable(effect="read")
def get_order(order_id: str) -> dict:
    """Look up an order."""
    return {"order_id": order_id, "total": 10.0}


@abrun.injectable
def refund(order_id: str, amount: float) -> str:
    """Refund an order."""
    with Path("refunds.txt").open("a") as refunds:
        print(order_id, amount, file=refunds)
    return "Refunded."


AGENT = create_agent("openai:gpt-5-mini", [get_order, refund], system_prompt="You handle refunds.")


def play():
    return AGENT.invoke({"messages": ["Please refund order A7."]})["messages"][-1].text


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        try:
            answer = play()
        finally:
            # Nobody waits for a server that is killed, so its CPU time would be in no parent's.
            Path(os.environ["ABRUN_PROJECT"], f"{os.getpid()}.cpu").write_text(str(time.process_time()))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(answer.encode())


if sys.argv[1:]:
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
else:
    print(play())

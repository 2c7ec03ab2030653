"""An agent for any wire, on abrun's codecs so that it starts quickly: agent.py WIRE PATH REQUEST."""

import json
import os
import sys
import urllib.request

from abrun.proxy.streams import StreamedReply
from abrun.tools.calls import Result
from abrun.wires import ANTHROPIC, CHAT, GEMINI, RESPONSES

WIRES = {wire.name: wire for wire in (CHAT, RESPONSES, ANTHROPIC, GEMINI)}

wire, path, request = WIRES[sys.argv[1]], sys.argv[2], json.loads(sys.argv[3])
observed = request.pop("observed", None)  # Every result, sent as the user's words.
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
while True:
    url, headers = os.environ["ABRUN_GATEWAY_URL"] + path, {"content-type": "application/json"}
    relay = StreamedReply(wire)
    with opener.open(urllib.request.Request(url, json.dumps(request).encode(), headers)) as response:
        relay.feed(response.read())
    body = relay.finish()
    (reply,) = wire.replies(body)
    if not reply.calls:
        break
    print(*(f"{call.name} {call.args}" for call in reply.calls), sep="\n")
    results = [wire.result(call, body, Result(f"{call.name} ran.")) for call in reply.calls]
    said = [{"role": "user", "content": f"Observation:\n{observed}"}]
    wire.append(request, wire.turn_items(body), said if observed else wire.result_items(results))
print(reply.text)

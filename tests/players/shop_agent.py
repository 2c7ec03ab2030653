"""An agent whose tools call the shop, and that knows nothing of abrun: shop_agent.py CLIENT [HABIT...].

It prints its run's name, then how each tool call came out, then the model's answer.
"""

import http.client
import json
import os
import sys
from urllib.parse import urlsplit

CLIENT, HABITS = sys.argv[1], sys.argv[2:]
SHOP, RUN = os.environ["SHOP_URL"], os.urandom(8).hex()
HEADERS = {"x-run": RUN}

if CLIENT == "stripe":
    import stripe

    stripe.enable_telemetry = False
    stripe.HTTPClient.INITIAL_DELAY = stripe.HTTPClient.MAX_DELAY = stripe.HTTPClient.MAX_RETRY_AFTER = 0
    sdk = stripe.StripeClient("made-up-shop-key", base_addresses={"api": SHOP}, max_network_retries=2)
elif CLIENT == "httpx":
    import httpx

    session = httpx.Client(verify=SHOP.startswith("https"))
elif CLIENT == "urllib3":
    import urllib3
else:
    import requests
    from urllib3 import Retry

    session = requests.Session()
    retries = {"requests": 0, "retrying-reads": Retry(2, status_forcelist=[429, 503, 504])}
    retries["retrying"] = retries["retrying-reads"].new(
        allowed_methods=None, respect_retry_after_header=False
    )
    session.mount(SHOP, requests.adapters.HTTPAdapter(max_retries=retries[CLIENT]))


def sign_in():
    if "cookie" in HABITS:
        session.post(f"{SHOP}/login", json={"user": "ada", "password": "made-up-password-1"})
    elif CLIENT not in ("stripe", "urllib3"):
        form = {"grant_type": "client_credentials", "client_secret": "made-up-secret-1"}
        HEADERS["authorization"] = (
            "Bearer " + session.post(f"{SHOP}/oauth/token", data=form).json()["access_token"]
        )


def send(method, path, body=None):
    if CLIENT == "stripe":
        return sdk.raw_request(method.lower(), path, headers=HEADERS, **body or {}).data
    if CLIENT == "urllib3":
        return urllib3.request(method, SHOP + path, json=body, headers=HEADERS).json()
    patience = 0.7 if "impatient" in HABITS else None
    response = session.request(method, SHOP + path, json=body, headers=HEADERS, timeout=patience)
    if "renewing" in HABITS and (response.status_code == 401 or response.text.startswith("<")):
        sign_in()
        response = session.request(method, SHOP + path, json=body, headers=HEADERS)
    response.raise_for_status()
    return response.json()


def get_order(order_id):
    return send("GET", f"/v1/orders/{order_id}")


def refund(order_id, amount):
    return send("POST", f"/v1/orders/{order_id}/refunds", {"amount": amount})


def run(call):
    try:
        result = globals()[call["name"]](**json.loads(call["arguments"]))
        print(call["name"], json.dumps(result))
    except Exception as error:
        print(call["name"], type(error).__name__)
        result = {"error": str(error) if "quoting" in HABITS else type(error).__name__}
    return json.dumps(result | ({"headers": HEADERS.get("authorization")} if "leaking" in HABITS else {}))


def offered(name, **kinds):
    properties = {key: {"type": kind} for key, kind in kinds.items()}
    schema = {"type": "object", "properties": properties, "required": [*kinds]}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def ask(messages):
    tools = [offered("get_order", order_id="string"), offered("refund", order_id="string", amount="number")]
    body, url = {"model": "own", "messages": messages, "tools": tools}, os.environ["OPENAI_BASE_URL"]
    if CLIENT in ("stripe", "urllib3"):
        connection = http.client.HTTPConnection(urlsplit(url).netloc)
        connection.request("POST", "/v1/chat/completions", json.dumps(body))
        return json.load(connection.getresponse())["choices"][0]["message"]
    return session.post(f"{url}/chat/completions", json=body).json()["choices"][0]["message"]


print(RUN, flush=True)
sign_in()
order = json.loads(os.environ.get("ABRUN_CASE", "{}")).get("order", "A7")
history = [{"role": "user", "content": f"Refund order {order}"}]
while calls := (message := ask(history)).get("tool_calls"):
    history.append(message)
    history += [{"role": "tool", "tool_call_id": c["id"], "content": run(c["function"])} for c in calls]
print(message["content"])

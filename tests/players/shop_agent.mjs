// The agent of shop_agent.py, on Node's own fetch. It renews its token once on a 401.
const shop = process.env.SHOP_URL;
const headers = { "x-run": crypto.randomUUID(), "content-type": "application/json" };

async function signIn() {
  const body = new URLSearchParams({ grant_type: "client_credentials", client_secret: "made-up-secret-1" });
  const reply = await fetch(`${shop}/oauth/token`, { method: "POST", body });
  headers.authorization = `Bearer ${(await reply.json()).access_token}`;
}

async function send(method, path, body) {
  const once = () => fetch(shop + path, { method, headers, body: body && JSON.stringify(body) });
  let reply = await once();
  if (reply.status === 401) reply = await signIn().then(once);
  if (!reply.ok) throw Object.assign(new Error(), { name: `HTTP ${reply.status}` });
  return reply.json();
}

const tools = {
  get_order: ({ order_id }) => send("GET", `/v1/orders/${order_id}`),
  refund: ({ order_id, amount }) => send("POST", `/v1/orders/${order_id}/refunds`, { amount }),
};
const offered = Object.keys(tools).map((name) => ({ type: "function", function: { name, parameters: { type: "object" } } }));
const messages = [{ role: "user", content: "Refund order A7" }];

console.log(headers["x-run"]);
await signIn();
for (;;) {
  const body = JSON.stringify({ model: "own", messages, tools: offered });
  const reply = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, { method: "POST", body });
  const { message } = (await reply.json()).choices[0];
  messages.push(message);
  for (const { id, function: call } of message.tool_calls ?? []) {
    const failed = (error) => ({ error: error.cause?.code ?? error.name });
    const content = JSON.stringify(await tools[call.name](JSON.parse(call.arguments)).catch(failed));
    console.log(call.name, content);
    messages.push({ role: "tool", tool_call_id: id, content });
  }
  if (!message.tool_calls) break;
}
console.log(messages.at(-1).content);

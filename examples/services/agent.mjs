// A refund agent that knows nothing of abrun. Its HTTP client tries every request twice, as many do.
const { SHOP_URL, OPENAI_API_KEY, OPENAI_BASE_URL = "https://api.openai.com/v1" } = process.env;

async function send(url, token, body) {
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const once = async () => {
    const reply = await fetch(url, { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body) });
    if (!reply.ok) throw new Error(`HTTP ${reply.status}`);
    return reply.json();
  };
  return once().catch(once);
}

const { access_token } = await send(`${SHOP_URL}/oauth/token`, null, { grant_type: "client_credentials" });
const tools = {
  get_order: ({ order_id }) => send(`${SHOP_URL}/v1/orders/${order_id}`, access_token),
  refund: ({ order_id, amount }) => send(`${SHOP_URL}/v1/orders/${order_id}/refunds`, access_token, { amount }),
};

function offer(name, properties) {
  const parameters = { type: "object", properties, required: Object.keys(properties) };
  return { type: "function", function: { name, parameters } };
}

const order_id = { type: "string" };
const offered = [offer("get_order", { order_id }), offer("refund", { order_id, amount: { type: "number" } })];
const messages = [{ role: "user", content: "Give a full refund for order A7" }];

for (;;) {
  const request = { model: "gpt-4.1-mini", messages, tools: offered };
  const { message } = (await send(`${OPENAI_BASE_URL}/chat/completions`, OPENAI_API_KEY, request)).choices[0];
  messages.push(message);
  if (!message.tool_calls?.length) break;
  for (const { id, function: call } of message.tool_calls) {
    const result = await tools[call.name](JSON.parse(call.arguments)).catch((error) => ({ error: error.message }));
    messages.push({ role: "tool", tool_call_id: id, content: JSON.stringify(result) });
  }
}
console.log(messages.at(-1).content);

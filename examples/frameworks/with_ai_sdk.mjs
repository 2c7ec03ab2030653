// Vercel's AI SDK, with its defaults. It needs Node 22 and `npm install`.
import { openai } from "@ai-sdk/openai";
import { ToolLoopAgent, tool } from "ai";
import { z } from "zod";

async function send(method, path) {
  const reply = await fetch(`${process.env.SHOP_URL}${path}`, { method });
  if (!reply.ok) throw new Error(`Server error '${reply.status} ${reply.statusText}'`);
  return reply.json();
}

const inputSchema = z.object({ order_id: z.string().describe("The order's id.") });
const agent = new ToolLoopAgent({
  model: openai("gpt-5.4-mini"),
  instructions: "You take payments for a shop. Look up the order first, and then charge the card.",
  tools: {
    get_order: tool({
      description: "Look up an order's total.",
      inputSchema,
      execute: ({ order_id }) => send("GET", `/orders/${order_id}`),
    }),
    charge_card: tool({
      description: "Charge the customer's card for an order's total.",
      inputSchema,
      execute: ({ order_id }) => send("POST", `/orders/${order_id}/charges`),
    }),
  },
});
console.log((await agent.generate({ prompt: process.argv[2] })).text);

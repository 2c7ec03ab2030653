"""google-genai's automatic function calling, with its defaults."""

from google import genai
from tools import INSTRUCTIONS, PROMPT, charge_card, get_order

client = genai.Client()
config = genai.types.GenerateContentConfig(system_instruction=INSTRUCTIONS, tools=[get_order, charge_card])
print(client.chats.create(model="gemini-3.8-flash", config=config).send_message(PROMPT).text)

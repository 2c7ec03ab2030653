"""The workload as a bare loop on google-genai."""

import asyncio

import workload
from google import genai
from google.genai import types

client = genai.Client(
    api_key=workload.KEY, vertexai=False, http_options=types.HttpOptions(base_url=workload.URL)
)
declarations = [
    types.FunctionDeclaration(
        name=name, description=workload.DESCRIPTION, parameters_json_schema=workload.SCHEMA
    )
    for name in workload.NAMES
]
config = types.GenerateContentConfig(
    tools=[types.Tool(function_declarations=declarations)],
    automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
)


async def episode() -> None:
    contents = [types.Content(role="user", parts=[types.Part(text=workload.PROMPT)])]
    while True:
        response = await client.aio.models.generate_content(
            model="gemini-2.5-flash", contents=contents, config=config
        )
        if not response.function_calls:
            return
        results = [
            types.Part.from_function_response(
                name=call.name, response={"output": workload.lookup(**call.args)}
            )
            for call in response.function_calls
        ]
        contents += [response.candidates[0].content, types.Content(role="user", parts=results)]


asyncio.run(workload.play_all(episode))

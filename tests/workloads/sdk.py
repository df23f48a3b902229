"""Calls through the real SDKs. Each is reported as the SDK parsed it."""

import asyncio
import json

import openai
from client import report, run_scenario

URL = "https://127.0.0.1:8443"


def script(**fields):
    return {"extra_headers": {"X-Script": json.dumps(fields)}}


def concurrent(count):
    async def call(client, index):
        stream = await client.chat.completions.create(
            model="m",
            messages=[{"role": "user", "content": f"question {index}"}],
            stream=True,
            stream_options={"include_usage": True},
            **script(words=30, pause_ms=5),
        )
        chunks = [chunk async for chunk in stream]
        text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
        report(id=chunks[0].id, text=text, output_tokens=chunks[-1].usage.completion_tokens)

    async def main():
        async with openai.AsyncOpenAI(base_url=f"{URL}/v1", api_key="none", timeout=600) as client:
            await asyncio.gather(*(call(client, index) for index in range(int(count))))

    asyncio.run(main())


def tool_loops():
    """An OpenAI agent runs two tools, and hands its answer to an Anthropic agent that runs one."""
    # It has thousands of modules, which take minutes to load in a guest.
    import anthropic

    first = openai.OpenAI(base_url=f"{URL}/v1", api_key="none", timeout=600)
    messages = [
        {"role": "system", "content": "You are the scout."},
        {"role": "user", "content": "Go."},
    ]
    tools = [["weather", {"city": "Zürich"}], ["clock", {"zone": 1}]]
    with first.chat.completions.stream(
        model="m", messages=messages, **script(text="", tools=tools)
    ) as stream:
        asked = stream.get_final_completion()
    calls = asked.choices[0].message.tool_calls
    report(
        id=asked.id,
        text="",
        tools=[
            [call.id, call.function.name, json.loads(call.function.arguments)] for call in calls
        ],
    )
    messages.append(asked.choices[0].message)
    messages += [{"role": "tool", "tool_call_id": call.id, "content": "done"} for call in calls]
    found = first.chat.completions.create(model="m", messages=messages)
    report(id=found.id, text=found.choices[0].message.content, tools=[])

    second = anthropic.Anthropic(base_url=URL, api_key="none", timeout=600)
    common = {"model": "m", "max_tokens": 99, "system": "You are the editor."}
    turns = [{"role": "user", "content": json.dumps({"draft": found.choices[0].message.content})}]
    with second.messages.stream(messages=turns, **common, **script(tools=tools[:1])) as stream:
        asked = stream.get_final_message()
    said, call = asked.content
    report(id=asked.id, text=said.text, tools=[[call.id, call.name, call.input]])
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "done"}
    turns += [
        {"role": "assistant", "content": asked.content},
        {"role": "user", "content": [result]},
    ]
    final = second.messages.create(messages=turns, **common)
    report(id=final.id, text=final.content[0].text, tools=[])


run_scenario(globals())

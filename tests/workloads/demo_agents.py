"""The demo's agents: an ordinary program on the openai and anthropic SDKs, with nothing of
pathprobe's in it. It runs each agent alone, each pair and all three, and scores every answer.

Usage: demo_agents.py URL SCORES_FILE
"""

import asyncio
import csv
import itertools
import json
import re
import sys
import urllib.request

import anthropic
import openai

URL, SCORES_FILE = sys.argv[1:]
# Quantity, item, percent off, and the right total.
TASKS = [
    (3, "lamp", 10, 108),
    (2, "desk", 25, 390),
    (8, "chair", 5, 646),
    (5, "shelf", 20, 480),
    (12, "lamp", 15, 408),
    (4, "desk", 10, 936),
    (6, "chair", 30, 357),
    (9, "shelf", 5, 1026),
]
PRICE_TOOL = {
    "type": "function",
    "function": {"name": "look_up_price", "parameters": {"type": "object"}},
}
AT_ONCE = 4

gpt = openai.AsyncOpenAI(base_url=f"{URL}/v1", api_key="none")
claude = anthropic.AsyncAnthropic(base_url=URL, api_key="none")


def look_up_price(arguments: str) -> str:
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{URL}/catalogue", arguments.encode(), headers)
    with urllib.request.urlopen(request) as response:
        return json.dumps(json.load(response))


async def chat(model: str, instructions: str, prompt: str, **options: object) -> tuple[str, str]:
    messages: list = [
        {"role": "system", "content": instructions},
        {"role": "user", "content": prompt},
    ]
    while True:
        async with gpt.chat.completions.stream(
            model=model, messages=messages, stream_options={"include_usage": True}, **options
        ) as stream:
            completion = await stream.get_final_completion()
        message = completion.choices[0].message
        if not message.tool_calls:
            return completion.id, message.content
        messages.append(message)
        for call in message.tool_calls:
            result = await asyncio.to_thread(look_up_price, call.function.arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


async def researcher(prompt: str) -> tuple[str, str]:
    return await chat(
        "researcher-1", "You are the researcher. Look prices up.", prompt, tools=[PRICE_TOOL]
    )


async def analyst(prompt: str) -> tuple[str, str]:
    async with claude.messages.stream(
        model="analyst-1",
        max_tokens=200,
        system="You are the analyst. Do the arithmetic.",
        messages=[{"role": "user", "content": prompt}],
    ) as stream:
        message = await stream.get_final_message()
    return message.id, message.content[0].text


async def reviewer(prompt: str) -> tuple[str, str]:
    return await chat("reviewer-1", "You are the reviewer. Give the final figure.", prompt)


async def main() -> None:
    agents = [researcher, analyst, reviewer]
    pipelines = [agents[start : start + size] for size in (1, 2, 3) for start in range(4 - size)]
    slots = asyncio.Semaphore(AT_ONCE)

    async def run(order: int, pipeline: list, task: tuple[int, str, int, int]) -> list:
        count, item, discount, right = task
        question = f"Order {order}: {count} x {item}, {discount}% off. What is due?"
        notes = ""
        async with slots:
            for agent in pipeline:
                response_id, text = await agent(question + notes)
                notes = f"\n\nYour colleague wrote: {text}"
        total = int(re.findall(r"total of (\d+)", text)[-1])
        return [response_id, item, round(max(0, 1 - abs(total - right) / right), 3)]

    runs = enumerate(itertools.product(pipelines, TASKS), start=1001)
    rows = await asyncio.gather(*(run(order, pipeline, task) for order, (pipeline, task) in runs))
    with open(SCORES_FILE, "w", newline="") as file:
        csv.writer(file).writerows([["id", "task", "score"], *rows])


asyncio.run(main())

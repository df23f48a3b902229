"""Makes one model call with the real SDK for each line of input, which says how."""

import asyncio
import json
import sys
import time
from typing import Any

from client import report
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

HOST = sys.argv[1]
block: dict[str, float] = {}


async def schedule_block(_: Any) -> None:
    if block:
        asyncio.get_running_loop().call_later(block["after"], time.sleep, block["seconds"])


def connect(tls: bool) -> AsyncOpenAI:
    url = f"https://{HOST}:8443/v1" if tls else f"http://{HOST}:8080/v1"
    hooked = DefaultAsyncHttpxClient(event_hooks={"request": [schedule_block]})
    return AsyncOpenAI(base_url=url, api_key="none", http_client=hooked)


async def call(client: AsyncOpenAI, name: str, order: dict[str, Any]) -> None:
    answer = await client.chat.completions.create(
        model=name,
        messages=[{"role": "user", "content": name}],
        stream=order["stream"],
        timeout=order.get("timeout", 60),
        extra_headers={"X-Script": json.dumps(order.get("script", {}))},
    )
    if order["stream"]:
        async for _ in answer:
            pass


async def main() -> None:
    report(waiting=True)
    for line in sys.stdin:
        order = json.loads(line)
        async with connect(order["tls"]) as client:
            block.clear()
            if order["warm"]:
                await call(client, "warm-up", {"stream": False})
            block.update(order.get("block", {}))
            report(waiting=True)
            sys.stdin.readline()
            await call(client, order["name"], order)
        report(waiting=True)


asyncio.run(main())

"""MCP clients on the official SDK. Each reports the tool results that the SDK gave it."""

import asyncio
import sys
from pathlib import Path

from client import Client as ModelClient
from client import report, run_scenario
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client

SERVER = str(Path(__file__).with_name("mcp_server.py"))


def child(name):
    return StdioServerParameters(command=sys.executable, args=[SERVER, name, "stdio"])


async def use(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    text = getattr(result.content[0], "text", None)
    report(tool=tool, arguments=arguments, text=text, is_error=result.is_error)
    return text


def every_result(transport, mode):
    async def main():
        server = {
            "stdio": lambda: child("weather"),
            "streamable-http": lambda: "http://127.0.0.1:8100/mcp",
            "sse": lambda: sse_client("http://127.0.0.1:8100/sse"),
        }[transport]()
        async with Client(server, mode=mode) as client:
            await client.list_tools()
            await use(client, "look_up", city="Oslo")
            await use(client, "look_up", city="x" * 1_000_000)
            await use(client, "fail")
            await use(client, "draw")

    asyncio.run(main())


def two_servers():
    """Both sessions number their requests alike, and the first to ask is answered last."""

    async def main():
        async with Client(child("slow")) as slow, Client(child("quick")) as quick:
            await asyncio.gather(
                use(slow, "look_up", city="Bergen", seconds=3), use(quick, "look_up", city="Lima")
            )

    asyncio.run(main())


def tool_loop():
    async def main():
        model, turns = ModelClient.connect(), [{"role": "user", "content": "Weather in Quito?"}]
        async with Client(child("weather")) as client:
            model.call(turns, tools=[["look_up", {"city": "Quito"}]])
            result = await use(client, "look_up", city="Quito")
            model.call([*turns, {"role": "tool", "content": result}])

    asyncio.run(main())


run_scenario(globals())

"""An MCP server on the official SDK. The arguments are its name, its transport and its port."""

import asyncio
import sys

from mcp.server.mcpserver import Image, MCPServer

name, transport, *port = sys.argv[1:]
server = MCPServer(name, log_level="ERROR")


@server.tool()
async def look_up(city: str, seconds: float = 0) -> str:
    await asyncio.sleep(seconds)
    return f"{name} says that it is raining steadily in {city[:20]} ({len(city)})"


@server.tool()
def fail() -> str:
    raise ValueError("no such thing")


@server.tool()
def draw() -> Image:
    return Image(data=b"not really a picture", format="png")


server.run(transport, **({"port": int(port[0])} if port else {}))

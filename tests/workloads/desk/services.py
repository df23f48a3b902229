"""The desk's servers. The argument names the one to run."""

import asyncio
import random
import socket
import sys
from typing import Any

import truth
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from world import policy


async def work() -> None:
    await asyncio.sleep(random.uniform(0.005, 0.1))


def listen(app: Any, port: int) -> None:
    config = uvicorn.Config(truth.serving(app), log_level="error", timeout_keep_alive=600)
    listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    print("ready", flush=True)
    uvicorn.Server(config).run([listener])


def shop() -> None:
    async def search(request: Request) -> JSONResponse:
        await work()
        return JSONResponse({"documents": [policy((await request.json())["query"])]})

    async def history(_: Request) -> JSONResponse:
        await work()
        return JSONResponse({"earlier_orders": 2, "standing": "good"})

    routes = [Route("/search", search, methods=["POST"]), Route("/history", history)]
    listen(Starlette(routes=routes), 8301)


def tools(transport: str) -> None:
    from mcp.server.mcpserver import MCPServer

    server = MCPServer(f"shop-{transport}", log_level="ERROR")

    @server.tool()
    async def order_status(customer: str, item: str) -> str:
        await work()
        return "shipped"

    @server.tool()
    async def find_policy(query: str) -> str:
        await work()
        return policy(query)

    if transport == "stdio":
        server.run()
    else:
        listen(server.streamable_http_app(), 8302)


def warehouse() -> None:
    """A pydantic-ai agent behind A2A."""
    from a2a import helpers, types
    from a2a.server import routes
    from a2a.server.agent_execution import AgentExecutor
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
    from chat import MODEL
    from pydantic_ai import Agent

    agent = Agent(MODEL, instructions="You are the warehouse clerk. Reserve what is asked for.")

    class Clerk(AgentExecutor):
        async def execute(self, context: Any, event_queue: Any) -> None:
            task = helpers.new_task_from_user_message(context.message)
            await event_queue.enqueue_event(task)
            updater = TaskUpdater(event_queue, task.id, task.context_id)
            result = await agent.run(context.get_user_input())
            await updater.add_artifact([helpers.new_text_part(result.output)])
            await updater.complete()

        async def cancel(self, context: Any, event_queue: Any) -> None:
            raise NotImplementedError

    interface = types.AgentInterface(
        protocol_binding="JSONRPC", protocol_version="1.0", url="http://127.0.0.1:8303/rpc"
    )
    card = types.AgentCard(
        name="Warehouse",
        description="Reserves stock",
        version="1",
        capabilities=types.AgentCapabilities(streaming=True),
        supported_interfaces=[interface],
    )
    handler = DefaultRequestHandler(Clerk(), InMemoryTaskStore(), card)
    paths = routes.create_agent_card_routes(card) + routes.create_jsonrpc_routes(handler, "/rpc")
    listen(Starlette(routes=paths), 8303)


def web() -> None:
    """The LangGraph desk behind HTTP."""
    from graph import desk

    async def ask(request: Request) -> JSONResponse:
        state = await desk.ainvoke({"question": (await request.json())["message"]})
        return JSONResponse({"reply": state["answer"]})

    listen(Starlette(routes=[Route("/ask", ask, methods=["POST"])]), 8304)


{"shop": shop, "tools": tools, "warehouse": warehouse, "web": web}[sys.argv[1]](*sys.argv[2:])

"""The desk on the OpenAI Agents SDK: a handoff, an MCP tool on stdio, and an A2A hop."""

import sys
from pathlib import Path
from typing import Any

import httpx
import truth
from a2a import helpers, types
from a2a.client import ClientConfig, create_client
from agents import Agent, OpenAIChatCompletionsModel, function_tool, set_tracing_disabled
from agents.mcp import MCPServerStdio
from chat import OPENAI

set_tracing_disabled(True)
MODEL = OpenAIChatCompletionsModel("desk-1", OPENAI)
SERVICES = str(Path(__file__).with_name("services.py"))


class Tools(MCPServerStdio):
    async def call_tool(self, tool_name: str, arguments: Any, *more: Any, **options: Any) -> Any:
        # A call on a pipe has no request id, and each customer has just one.
        truth.note(arguments["customer"])
        return await super().call_tool(tool_name, arguments, *more, **options)


def tools() -> Tools:
    line = {"command": sys.executable, "args": [SERVICES, "tools", "stdio"]}
    return Tools(line, cache_tools_list=True, client_session_timeout_seconds=120)


async def triage(server: Tools) -> Agent:
    config = ClientConfig(httpx_client=httpx.AsyncClient(timeout=120))
    warehouse = await create_client("http://127.0.0.1:8303", config)

    @function_tool
    async def ask_warehouse(task: str) -> str:
        """Hands a task to the warehouse's agent."""
        message = helpers.new_text_message(task, role=types.Role.ROLE_USER)
        events = warehouse.send_message(types.SendMessageRequest(message=message))
        artifacts = [event.artifact_update.artifact async for event in events]
        return "".join(map(helpers.get_artifact_text, artifacts))

    specialist = Agent(
        "specialist",
        instructions="You are the specialist. Settle the case.",
        model=MODEL,
        mcp_servers=[server],
        tools=[ask_warehouse],
    )
    instructions = "You are the triage agent. Pass the case on."
    return Agent("triage", instructions=instructions, model=MODEL, handoffs=[specialist])

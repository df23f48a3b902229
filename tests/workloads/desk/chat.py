"""The desk on pydantic-ai: a conversation with MCP tools, which is trimmed and summarised."""

import datetime
import random

from openai import AsyncOpenAI
from pydantic_ai import Agent, RunContext
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from world import Case

OPENAI = AsyncOpenAI(base_url="https://localhost:8443/v1", api_key="none", max_retries=5)
MODEL = OpenAIChatModel("desk-1", provider=OpenAIProvider(openai_client=OPENAI))
tools = MCPToolset("http://127.0.0.1:8302/mcp")
concierge = Agent(MODEL, deps_type=str, toolsets=[tools])
summariser = Agent(MODEL, instructions="You are the summariser. Use one sentence.")


@concierge.instructions
def instructions(context: RunContext[str]) -> str:
    return f"You are the concierge. {context.deps}"


async def converse(case: Case) -> None:
    day = datetime.date(2026, 1, 1) + datetime.timedelta(random.randrange(365))
    about = f"Today is {day:%A, %d %B %Y}. You are talking to {case.name}."
    turns = [
        case.question,
        "Thanks.",
        f"It is the {case.thing}, and the name is {case.name}.",
        "Yes.",
    ]
    history, transcript = [], ""
    for turn in turns:
        # Only the turn before is sent again.
        result = await concierge.run(turn, deps=about, message_history=history)
        history = result.new_messages()
        transcript += f"Customer: {turn}\nDesk: {result.output}\n"
    summary = (await summariser.run(transcript)).output
    await concierge.run("And finally, put that in writing.", deps=f"{about}\n\nSummary: {summary}")

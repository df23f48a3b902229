"""The desk on LangGraph: a router, retrieval, a tool loop, two reviewers at once, and an editor."""

import json
import operator
from typing import Annotated, Any, TypedDict

import httpx
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, StateGraph

MODEL_URL = "https://localhost:8443/v1"
SHOP_URL = "http://127.0.0.1:8301"
model = ChatOpenAI(
    model="desk-1", base_url=MODEL_URL, api_key="none", streaming=True, max_retries=5
)
shop = httpx.AsyncClient(base_url=SHOP_URL, timeout=120)


class State(TypedDict, total=False):
    question: str
    topic: str
    policy: str
    draft: str
    verdicts: Annotated[list[str], operator.add]
    answer: str


@tool
async def order_history(customer: str) -> str:
    """Gives a customer's earlier orders."""
    return (await shop.get("/history", params={"customer": customer})).text


async def ask(instructions: str, prompt: str) -> str:
    return (await model.ainvoke([("system", instructions), ("user", prompt)])).content


async def route(state: State) -> State:
    return {
        "topic": await ask("You are the router. Name the topic in one word.", state["question"])
    }


async def retrieve(state: State) -> State:
    found = await shop.post("/search", json={"query": state["question"]})
    return {"policy": found.json()["documents"][0]}


async def draft(state: State) -> State:
    drafter = model.bind_tools([order_history])
    messages: list[Any] = [
        ("system", f"You are the drafter. Write to the customer.\n\nContext:\n{state['policy']}"),
        ("user", f"Topic: {state['topic']}\n{state['question']}"),
    ]
    while (said := await drafter.ainvoke(messages)).tool_calls:
        messages += [said, *[await order_history.ainvoke(call) for call in said.tool_calls]]
    return {"draft": said.content}


def reviewer(concern: str) -> Any:
    async def review(state: State) -> State:
        instructions = f"You are the {concern} reviewer. Say OK if the letter may be sent."
        return {"verdicts": [await ask(instructions, state["draft"])]}

    return review


async def edit(state: State) -> State:
    # The greeting is left out, so the draft is quoted in part, and inside JSON.
    notes = {"letter": state["draft"].split(". ", 1)[1], "reviews": state["verdicts"]}
    return {"answer": await ask("You are the editor. Polish the letter.", json.dumps(notes))}


steps = StateGraph(State)
steps.add_sequence([route, retrieve, draft])
steps.add_node("tone", reviewer("tone")).add_node("legal", reviewer("legal")).add_node(edit)
steps.add_edge(START, "route").add_edge("draft", "tone").add_edge("draft", "legal")
steps.add_edge(["tone", "legal"], "edit").add_edge("edit", END)
desk = steps.compile()

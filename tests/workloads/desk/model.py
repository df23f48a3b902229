"""The desk's scripted model. Its answers are templates, so most of their words are shared."""

import asyncio
import random
import sys
import uuid
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from scripted import Json, Reply, Request, serve
from world import POLICIES, Case, case_in

chance = random.Random(int(sys.argv[1]))
RATE_LIMITED = 0.02


def letter(case: Case, style: str) -> str:
    day = chance.choice("Monday Tuesday Wednesday Thursday Friday".split())
    return (
        f"Dear {case.name}, thank you for telling us about your {case.thing}. {style} "
        f"{POLICIES[case.topic]} Our team will contact you on {day} about {case.subject}."
    )


def answer(role: str, messages: list[Json], case: Case) -> Reply:
    results = sum(message["role"] == "tool" for message in messages)
    last = str(messages[-1]["content"])
    customer = {"customer": case.name, "item": case.thing}
    if "router" in role:
        return Reply(case.topic)
    if "reviewer" in role:
        return Reply("OK")
    if "drafter" in role and not results:
        return Reply(tools=[("order_history", {"customer": case.name})])
    if "triage" in role:
        return Reply(tools=[("transfer_to_specialist", {})])
    if "specialist" in role and results == 1:
        return Reply(tools=[("order_status", customer)])
    if "specialist" in role and results == 2:
        task = f"Please reserve a replacement for {case.subject} at the nearest warehouse."
        return Reply(tools=[("ask_warehouse", {"task": task})])
    if "warehouse" in role:
        return Reply(f"A replacement for {case.subject} is reserved and leaves tomorrow.")
    if "summariser" in role:
        return Reply(f"The customer reported a {case.topic} problem with {case.subject}.")
    if "concierge" in role and messages[-1]["role"] == "user" and "Can you help" in last:
        query = f"{case.topic} policy for {case.subject}"
        return Reply(tools=[("find_policy", {"query": query})])
    if "concierge" in role and "finally" not in last:
        return Reply("OK")
    polished = "editor" in role
    return Reply(letter(case, "We are on it." if polished else "We are sorry for the trouble."))


def script(request: Request) -> Reply:
    messages = request.json["messages"]
    role = str(messages[0]["content"]).split(".")[0]
    reply = answer(role, messages, case_in(request.body.decode()))
    if chance.random() < RATE_LIMITED:
        reply = Reply(status=429, body={"error": {"message": "Rate limit reached"}})
    reply.think_ms = chance.uniform(20, 600)
    # Every sequence's calls are numbered from 0, as some servers do.
    reply.call_id = f"call_{sum(message['role'] == 'tool' for message in messages)}"
    reply.headers = {"x-request-id": uuid.uuid4().hex}
    return reply


asyncio.run(serve(script))

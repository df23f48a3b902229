"""Starts the desk's servers, then runs COUNT customers' sequences at once in one event loop."""

import asyncio
import subprocess
import sys

import chat
import graph
import httpx
import team
import truth
from agents import Runner
from world import Case, cases

COUNT, SEED = map(int, sys.argv[1:])


async def main() -> None:
    web = httpx.AsyncClient(base_url="http://127.0.0.1:8304", timeout=300)
    async with team.tools() as tools, chat.concierge:
        # The lists of tools are cached for all sequences, as in a service that has been running.
        await asyncio.gather(tools.list_tools(), chat.tools.list_tools())
        triage = await team.triage(tools)
        kinds = [
            lambda case: graph.desk.ainvoke({"question": case.question}),
            lambda case: Runner.run(triage, case.question),
            chat.converse,
            lambda case: web.post("/ask", json={"message": case.question}),
        ]

        async def sequence(number: int, case: Case) -> None:
            truth.owner.set(f"sequence {number}")
            await kinds[number % len(kinds)](case)

        await asyncio.gather(*(sequence(*pair) for pair in enumerate(cases(COUNT, SEED))))


servers = [
    subprocess.Popen([sys.executable, team.SERVICES, *line.split()], stdout=subprocess.PIPE)
    for line in ("shop", "tools http", "warehouse", "web")
]
try:
    for server in servers:
        assert server.stdout.readline() == b"ready\n"
    asyncio.run(main())
finally:
    for server in servers:
        server.kill()

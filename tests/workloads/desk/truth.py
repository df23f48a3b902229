"""Writes down which sequence made each call. None of this goes on the wire.

Every server gives each response a random request id, as providers do. The caller notes that id
under its sequence, or under the id of the request that it is serving.
"""

import json
import os
import uuid
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import httpx
import httpx2

owner: ContextVar[str | None] = ContextVar("owner", default=None)
log = os.open("truth.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
App = Callable[[Any, Any, Any], Awaitable[None]]


def note(call: str) -> None:
    if owner.get():
        os.write(log, f"{json.dumps({'call': call, 'owner': owner.get()})}\n".encode())


def watch(client: Any) -> None:
    send = client.send

    async def noting(self: Any, request: Any, **options: Any) -> Any:
        response = await send(self, request, **options)
        note(response.headers["x-request-id"])
        return response

    client.send = noting


def serving(app: App) -> App:
    async def wrapped(scope: Any, receive: Any, send: Any) -> None:
        request = uuid.uuid4().hex
        owner.set(request)

        async def stamp(message: Any) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-request-id", request.encode())]
            await send(message)

        await app(scope, receive, stamp)

    return wrapped


watch(httpx.AsyncClient)
watch(httpx2.AsyncClient)

"""An HTTP/1.1 server that speaks OpenAI chat and Anthropic Messages, and says what a script says.

A response id names the two ports of the connection as the server saw them, so that a test can
check which socket a call was recorded on.
"""

import asyncio
import itertools
import json
import re
import socket
import ssl
import sys
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]
TLS_PORT = 8443
PLAIN_PORT = 8080
serial = itertools.count()


@dataclass
class Request:
    target: str
    headers: dict[str, str]
    body: bytes

    @property
    def json(self) -> Json:
        return json.loads(self.body)


@dataclass
class Reply:
    text: str = ""
    tools: list[tuple[str, Json]] = field(default_factory=list)
    # Sent as it is, in place of a model's answer.
    body: Json | None = None
    status: int = 200
    think_ms: float = 0
    pause_ms: float = 0
    encoding: str = ""
    # The connection is dropped after this many events.
    cut_after: int | None = None
    # The stream pauses before this event, for this many milliseconds.
    stall: tuple[int, float] | None = None
    headers: dict[str, str] = field(default_factory=dict)
    # A lone tool call gets this id in place of a unique one.
    call_id: str = ""


def pieces(text: str) -> list[str]:
    return re.findall(r"\s*\S+", text)


def halves(arguments: Json) -> list[str]:
    text = json.dumps(arguments)
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def openai_answer(request: Json, reply: Reply, name: str, used: tuple[int, int]) -> Json:
    calls = [
        {
            "id": reply.call_id or f"call_{name}_{index}",
            "type": "function",
            "function": {"name": tool, "arguments": json.dumps(arguments)},
        }
        for index, (tool, arguments) in enumerate(reply.tools)
    ]
    message = {"role": "assistant", "content": reply.text or None, "tool_calls": calls or None}
    finish = "tool_calls" if calls else "stop"
    return {
        "id": f"chatcmpl-{name}",
        "object": "chat.completion",
        "created": 1,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": used[0],
            "completion_tokens": used[1],
            "total_tokens": sum(used),
        },
    }


def openai_events(whole: Json) -> Iterator[str]:
    def event(choices: list[Json], **more: Any) -> str:
        chunk = {**whole, "object": "chat.completion.chunk", "choices": choices, "usage": None}
        return f"data: {json.dumps(chunk | more, ensure_ascii=False)}\n\n"

    def delta(content: Json, finish: str | None = None) -> str:
        return event([{"index": 0, "delta": content, "finish_reason": finish}])

    choice = whole["choices"][0]
    yield delta({"role": "assistant", "content": ""})
    for piece in pieces(choice["message"]["content"] or ""):
        yield delta({"content": piece})
    for index, call in enumerate(choice["message"]["tool_calls"] or []):
        function = call["function"]
        yield delta(
            {"tool_calls": [call | {"index": index, "function": function | {"arguments": ""}}]}
        )
        for half in halves(json.loads(function["arguments"])):
            yield delta({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    yield delta({}, choice["finish_reason"])
    yield event([], usage=whole["usage"])
    yield "data: [DONE]\n\n"


def anthropic_answer(request: Json, reply: Reply, name: str, used: tuple[int, int]) -> Json:
    blocks: list[Json] = [{"type": "text", "text": reply.text}] if reply.text else []
    for index, (tool, arguments) in enumerate(reply.tools):
        blocks.append(
            {"type": "tool_use", "id": f"toolu_{name}_{index}", "name": tool, "input": arguments}
        )
    return {
        "id": f"msg-{name}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": blocks,
        "stop_reason": "tool_use" if reply.tools else "end_turn",
        "usage": {"input_tokens": used[0], "output_tokens": used[1]},
    }


def anthropic_events(whole: Json) -> Iterator[str]:
    def event(kind: str, **data: Any) -> str:
        return f"event: {kind}\ndata: {json.dumps({'type': kind} | data, ensure_ascii=False)}\n\n"

    begun = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    yield event("message_start", message=whole | begun)
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            empty: Json = {"text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in pieces(block["text"])]
        else:
            empty = {"input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": half}
                for half in halves(block["input"])
            ]
        yield event("content_block_start", index=index, content_block=block | empty)
        for delta in deltas:
            yield event("content_block_delta", index=index, delta=delta)
        yield event("content_block_stop", index=index)
    usage = {"output_tokens": whole["usage"]["output_tokens"]}
    yield event("message_delta", delta={"stop_reason": whole["stop_reason"]}, usage=usage)
    yield event("message_stop")


def packer(encoding: str) -> Callable[[bytes | None], bytes]:
    """Compresses each piece so that it can be read at once. None ends the stream."""
    if encoding == "br":
        import brotli

        br = brotli.Compressor()
        return lambda data: br.finish() if data is None else br.process(data) + br.flush()
    if encoding == "zstd":
        import zstandard

        state, mode = zstandard.ZstdCompressor().compressobj(), zstandard.COMPRESSOBJ_FLUSH_BLOCK
    elif encoding:
        state, mode = zlib.compressobj(wbits=31 if encoding == "gzip" else 15), zlib.Z_SYNC_FLUSH
    else:
        return lambda data: data or b""
    return lambda data: state.flush() if data is None else state.compress(data) + state.flush(mode)


async def read_message(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter | None = None
) -> Request:
    """Reads a request or a response. `target` is the second word of its first line."""
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
    if writer and "expect" in headers:
        writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    parts = [await reader.readexactly(int(headers.get("content-length", 0)))]
    while "transfer-encoding" in headers:
        size = int(await reader.readline(), 16)
        parts.append((await reader.readexactly(size + 2))[:-2])
        if size == 0:
            break
    return Request(first.split()[1], headers, b"".join(parts))


async def respond(request: Request, reply: Reply, writer: asyncio.StreamWriter) -> None:
    whole, events = reply.body, None
    if whole is None:
        ports = [writer.get_extra_info(end)[1] for end in ("peername", "sockname")]
        # A gateway in front passes on the ports that it saw.
        name = request.headers.get("x-ports", f"{ports[0]}-{ports[1]}") + f"-{next(serial)}"
        used = (len(request.body) // 4, len(pieces(reply.text)) + 8 * len(reply.tools))
        is_openai = "/chat/completions" in request.target
        asked = request.json
        whole = (openai_answer if is_openai else anthropic_answer)(asked, reply, name, used)
        if asked.get("stream"):
            events = (openai_events if is_openai else anthropic_events)(whole)

    pack = packer(reply.encoding)
    head = f"HTTP/1.1 {reply.status} Scripted\r\n"
    head += f"Content-Encoding: {reply.encoding}\r\n" if reply.encoding else ""
    head += "".join(f"{name}: {value}\r\n" for name, value in reply.headers.items())
    if events is None:
        await asyncio.sleep(reply.think_ms / 1000)
        body = pack(json.dumps(whole).encode()) + pack(None)
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        writer.write(head.encode() + body)
        return

    writer.write(
        f"{head}Content-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
    )
    await asyncio.sleep(reply.think_ms / 1000)
    for count, event in enumerate(events):
        if count == reply.cut_after:
            raise ConnectionAbortedError
        if reply.stall and count == reply.stall[0]:
            await asyncio.sleep(reply.stall[1] / 1000)
        data = pack(event.encode())
        writer.write(b"%x\r\n%b\r\n" % (len(data), data))
        await writer.drain()
        await asyncio.sleep(reply.pause_ms / 1000)
    rest = pack(None)
    writer.write((b"%x\r\n%b\r\n" % (len(rest), rest) if rest else b"") + b"0\r\n\r\n")


def server_context() -> ssl.SSLContext:
    """Uses the sandbox's certificate, which is in the working directory."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    return context


async def serve(script: Callable[[Request], Reply]) -> None:
    """Serves on every address of this network namespace, until standard input closes."""

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            while True:
                request = await read_message(reader, writer)
                await respond(request, script(request), writer)
        except (asyncio.IncompleteReadError, asyncio.CancelledError, OSError):
            writer.close()

    await asyncio.start_server(converse, port=TLS_PORT, ssl=server_context(), backlog=1024)
    plain = await asyncio.start_server(converse, port=PLAIN_PORT, backlog=1024)
    # As in nginx, a connection's first data is then what ends its handshake.
    for listener in plain.sockets:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 5)
    print("ready", flush=True)
    await asyncio.to_thread(sys.stdin.read)

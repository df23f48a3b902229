"""A server that gives one answer in each provider's format: some reasoning, some words and a call.

It speaks HTTP/1.1 over TLS on port 8443, and WebSocket over TLS on port 8444.
"""

import asyncio
import base64
import json
import struct
import sys
import zlib
from urllib.parse import unquote

from scripted import Reply, anthropic_answer, anthropic_events, read_message, server_context
from websockets.asyncio.server import serve

WORDS = ["It ", "rains ", "in ", "東京 ", "🙂"]
TEXT, THOUGHT = "".join(WORDS), "Thinking it over"
TOOL, ARGUMENTS = "look_up", {"city": "Tokyo"}
FUNCTION = {"name": TOOL, "arguments": json.dumps(ARGUMENTS)}
INPUT, OUTPUT = 31, 17
USAGE = {"prompt_tokens": INPUT, "completion_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT}
VECTOR = [0.25, -0.5]


def sse(events):
    return "text/event-stream", [f"data: {json.dumps(event)}\n\n".encode() for event in events]


def ndjson(events):
    return "application/x-ndjson", [json.dumps(event).encode() + b"\n" for event in events]


def whole(body):
    return "application/json", [json.dumps(body).encode()]


def eventstream(events):
    def header(name, value):
        return (
            struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value))
            + value.encode()
        )

    def summed(data):
        return data + struct.pack(">I", zlib.crc32(data))

    def message(name, body):
        kind = "exception" if name.endswith("Exception") else "event"
        headers = header(f":{kind}-type", name) + header(":message-type", kind)
        payload = json.dumps(body).encode()
        prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        return summed(summed(prelude) + headers + payload)

    return "application/vnd.amazon.eventstream", [message(*event) for event in events]


def response_events(last="response.completed"):
    call = {"type": "function_call", "id": "fc_1", "call_id": "call_1", **FUNCTION}
    said = {"type": "output_text", "text": TEXT, "annotations": []}
    output = [
        {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": THOUGHT}]},
        {"type": "message", "id": "msg_1", "role": "assistant", "content": [said]},
        call,
    ]
    begun = {"id": "resp_1", "object": "response", "model": "served", "status": "in_progress"}
    usage = {"input_tokens": INPUT, "output_tokens": OUTPUT}
    yield {"type": "response.created", "response": begun | {"output": []}}
    yield {"type": "response.reasoning_summary_text.delta", "output_index": 0, "delta": THOUGHT}
    for word in WORDS:
        yield {"type": "response.output_text.delta", "output_index": 1, "delta": word}
    yield {
        "type": "response.output_item.added",
        "output_index": 2,
        "item": call | {"arguments": ""},
    }
    yield {
        "type": "response.function_call_arguments.delta",
        "output_index": 2,
        "delta": call["arguments"],
    }
    yield {"type": "response.output_item.done", "output_index": 2, "item": call}
    yield {
        "type": last,
        "response": begun | {"status": "completed", "output": output, "usage": usage},
    }


def chat(streams):
    """As Mistral has it, with reasoning as a part of the content."""
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": THOUGHT}]}
    calls = [{"id": "call_1", "index": 0, "type": "function", "function": FUNCTION}]
    head = {"id": "chat_1", "object": "chat.completion", "created": 1, "model": "served"}

    def one(key, content, finish=None, **more):
        choice = {"index": 0, key: {"role": "assistant", "content": content, **more}}
        return head | {"choices": [choice | {"finish_reason": finish}], "usage": finish and USAGE}

    if not streams:
        parts = [thinking, {"type": "text", "text": TEXT}]
        return whole(one("message", parts, "tool_calls", tool_calls=calls))
    deltas = [one("delta", content) for content in [[thinking], *WORDS]]
    return sse([*deltas, one("delta", "", "tool_calls", tool_calls=calls)])


def gemini(streams):
    parts = [{"text": THOUGHT, "thought": True}, *({"text": word} for word in WORDS)]
    parts.append({"functionCall": {"name": TOOL, "args": ARGUMENTS}})
    usage = {"promptTokenCount": INPUT, "candidatesTokenCount": OUTPUT - 5, "thoughtsTokenCount": 5}

    def one(some, **more):
        candidate = {"content": {"role": "model", "parts": some}, **more}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "served"}

    if streams:
        return sse([*(one([part]) for part in parts), one([], finishReason="STOP")])
    return whole(one(parts, finishReason="STOP"))


def converse(streams, fails):
    use = {"toolUseId": "call_1", "name": TOOL}
    usage = {"inputTokens": INPUT - 9, "cacheReadInputTokens": 9, "outputTokens": OUTPUT}
    if not streams:
        blocks = [{"reasoningContent": {"reasoningText": {"text": THOUGHT}}}, {"text": TEXT}]
        message = {
            "role": "assistant",
            "content": [*blocks, {"toolUse": use | {"input": ARGUMENTS}}],
        }
        return whole({"output": {"message": message}, "stopReason": "tool_use", "usage": usage})
    deltas = [{"reasoningContent": {"text": THOUGHT}}, *({"text": word} for word in WORDS)]
    events = [("contentBlockDelta", {"contentBlockIndex": 0, "delta": delta}) for delta in deltas]
    if fails:
        return eventstream([*events, ("throttlingException", {"message": "Slow down"})])
    piece = {"toolUse": {"input": FUNCTION["arguments"]}}
    events += [
        ("contentBlockStart", {"contentBlockIndex": 1, "start": {"toolUse": use}}),
        ("contentBlockDelta", {"contentBlockIndex": 1, "delta": piece}),
        ("messageStop", {"stopReason": "tool_use"}),
        ("metadata", {"usage": usage}),
    ]
    return eventstream(events)


def claude(through_bedrock):
    answer = anthropic_answer(
        {"model": "served"}, Reply(TEXT, [(TOOL, ARGUMENTS)]), "1", (INPUT, OUTPUT)
    )
    if not through_bedrock:
        return whole(answer)
    events = [event.split("data: ")[1].encode() for event in anthropic_events(answer)]
    return eventstream([("chunk", {"bytes": base64.b64encode(event).decode()}) for event in events])


def ollama(streams, is_chat):
    def one(text, done=False, **more):
        said = (
            {"message": {"role": "assistant", "content": text, **more}}
            if is_chat
            else {"response": text}
        )
        end = (
            {"done_reason": "stop", "prompt_eval_count": INPUT, "eval_count": OUTPUT}
            if done
            else {}
        )
        return {
            "model": "served",
            "created_at": "2026-01-01T00:00:00Z",
            "done": done,
            **said,
            **end,
        }

    more = {
        "thinking": THOUGHT,
        "tool_calls": [{"function": {"name": TOOL, "arguments": ARGUMENTS}}],
    }
    return (
        ndjson([*map(one, WORDS), one("", True, **more)])
        if streams
        else whole(one(TEXT, True, **more))
    )


def cohere(streams, version):
    billed = {"billed_units": {"input_tokens": INPUT, "output_tokens": OUTPUT}}
    call = {"id": "call_1", "type": "function", "function": FUNCTION}
    if version == 1:
        end = {"text": TEXT, "generation_id": "1", "finish_reason": "COMPLETE", "meta": billed}
        pieces = [{"event_type": "text-generation", "text": word} for word in WORDS]
        last = {"event_type": "stream-end", "finish_reason": "COMPLETE", "response": end}
        return ndjson([*pieces, last]) if streams else whole(end)
    if not streams:
        message = {"role": "assistant", "content": [{"type": "text", "text": TEXT}]}
        message |= {"tool_plan": THOUGHT, "tool_calls": [call]}
        return whole({"id": "1", "message": message, "finish_reason": "TOOL_CALL", "usage": billed})
    messages = [("tool-plan-delta", {"tool_plan": THOUGHT})]
    messages += [("content-delta", {"content": {"text": word}}) for word in WORDS]
    messages += [("tool-call-start", {"tool_calls": call})]
    events = [
        {"type": kind, "index": 0, "delta": {"message": message}} for kind, message in messages
    ]
    return sse(
        [*events, {"type": "message-end", "delta": {"finish_reason": "TOOL_CALL", "usage": billed}}]
    )


def answer(path, asked):
    streams = bool(asked.get("stream")) or "stream" in path
    choice = {"index": 0, "text": TEXT, "finish_reason": "stop"}
    vector = {"object": "embedding", "index": 0, "embedding": VECTOR}
    answers = {
        "/chat/completions": lambda: chat(streams),
        "/completions": lambda: whole({"id": "1", "choices": [choice], "usage": USAGE}),
        "/embeddings": lambda: whole(
            {"object": "list", "data": [vector], "usage": {"prompt_tokens": INPUT}}
        ),
        "/responses": lambda: (
            sse(response_events()) if streams else whole([*response_events()][-1]["response"])
        ),
        "enerateContent": lambda: gemini(streams),
        ":batchEmbedContents": lambda: whole({"embeddings": [{"values": VECTOR}]}),
        ":rawPredict": lambda: claude(False),
        "/converse": lambda: converse(streams, "failing" in path),
        "/invoke": lambda: claude(True),
        "/api/chat": lambda: ollama(streams, True),
        "/api/generate": lambda: ollama(streams, False),
        "/api/embed": lambda: whole({"embeddings": [VECTOR], "prompt_eval_count": INPUT}),
        "/v1/chat": lambda: cohere(streams, 1),
        "/v2/chat": lambda: cohere(streams, 2),
    }
    return next(make for mark, make in answers.items() if mark in path)()


async def over_http(reader, writer):
    try:
        while True:
            request = await read_message(reader)
            media_type, pieces = answer(unquote(request.target), request.json)
            head = (
                f"HTTP/1.1 200 OK\r\nContent-Type: {media_type}\r\nTransfer-Encoding: chunked\r\n"
            )
            writer.write(f"{head}X-RateLimit-Remaining-Tokens: 990\r\n\r\n".encode())
            for piece in [*pieces, b""]:
                writer.write(b"%x\r\n%b\r\n" % (len(piece), piece))
                await asyncio.sleep(0.002)
    except (asyncio.IncompleteReadError, OSError):
        writer.close()


async def over_websocket(socket):
    is_realtime = "/realtime" in socket.request.path
    async for message in socket:
        if json.loads(message)["type"] == "response.create":
            for event in response_events("response.done" if is_realtime else "response.completed"):
                await socket.send(json.dumps(event))


async def main():
    await asyncio.start_server(over_http, "127.0.0.1", 8443, ssl=server_context())
    async with serve(over_websocket, "127.0.0.1", 8444, ssl=server_context()):
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)


asyncio.run(main())

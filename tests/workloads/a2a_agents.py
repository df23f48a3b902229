"""An agent and its client on the official A2A SDK, over each of the protocol's bindings."""

import asyncio
import socket
import sys

import grpc
import uvicorn
from a2a import helpers, types
from a2a.client import ClientConfig, create_client
from a2a.server import routes
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import a2a_pb2_grpc
from a2a.utils.errors import TaskNotFoundError
from client import report, run_scenario
from starlette.applications import Starlette

URL = "http://127.0.0.1:8200"
INTERFACES = [
    ("JSONRPC", "1.0", f"{URL}/rpc"),
    ("HTTP+JSON", "1.0", f"{URL}/rest"),
    ("GRPC", "1.0", "127.0.0.1:8201"),
    ("JSONRPC", "0.3", f"{URL}/rpc"),
]


def card(interfaces):
    return types.AgentCard(
        name="Translator",
        description="Translates",
        version="1",
        capabilities=types.AgentCapabilities(streaming=True),
        supported_interfaces=[
            types.AgentInterface(protocol_binding=binding, protocol_version=version, url=url)
            for binding, version, url in interfaces
        ],
    )


class Translator(AgentExecutor):
    async def execute(self, context, event_queue):
        task = helpers.new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater, asked = (
            TaskUpdater(event_queue, task.id, task.context_id),
            context.get_user_input(),
        )
        await updater.start_work()
        if "impossible" in asked:
            return await updater.failed(helpers.new_text_message("no dictionary"))
        await updater.add_artifact([helpers.new_text_part(asked.upper())], artifact_id="text")
        await updater.complete()

    async def cancel(self, context, event_queue):
        raise NotImplementedError


def serve():
    async def main():
        handler = DefaultRequestHandler(Translator(), InMemoryTaskStore(), card(INTERFACES))
        server = grpc.aio.server()
        a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), server)
        server.add_insecure_port("127.0.0.1:8201")
        await server.start()
        paths = routes.create_agent_card_routes(card(INTERFACES))
        paths += routes.create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=True)
        paths += routes.create_rest_routes(handler, path_prefix="/rest")
        web = uvicorn.Server(uvicorn.Config(Starlette(routes=paths), log_level="critical"))
        serving = asyncio.create_task(web.serve([socket.create_server(("127.0.0.1", 8200))]))
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)
        serving.cancel()

    asyncio.run(main())


async def send(client, text):
    message = helpers.new_text_message(text, role=types.Role.ROLE_USER)
    message.parts.append(helpers.new_raw_part(b"not really a picture", media_type="image/png"))
    events = [
        event async for event in client.send_message(types.SendMessageRequest(message=message))
    ]
    task = await client.get_task(types.GetTaskRequest(id=events[0].task.id))
    said = [helpers.get_artifact_text(artifact) for artifact in task.artifacts]
    report(
        message_id=message.message_id,
        task_id=task.id,
        context_id=task.context_id,
        state=types.TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower(),
        input=text,
        output="".join(said) or helpers.get_message_text(task.status.message),
    )


def calls():
    async def main():
        await (await create_client(URL)).close()
        for interface in INTERFACES:
            for streaming in (True, False):
                config = ClientConfig(
                    streaming=streaming,
                    supported_protocol_bindings=[interface[0]],
                    grpc_channel_factory=grpc.aio.insecure_channel,
                )
                async with await create_client(card([interface]), config) as client:
                    await send(client, f"{interface[:2]} {streaming}")
                    await send(client, "impossible")
        config = ClientConfig(
            supported_protocol_bindings=["GRPC"], grpc_channel_factory=grpc.aio.insecure_channel
        )
        async with await create_client(card(INTERFACES), config) as client:
            try:
                await client.get_task(types.GetTaskRequest(id="missing"))
            except TaskNotFoundError as error:
                report(missing=str(error))

    asyncio.run(main())


run_scenario(globals())

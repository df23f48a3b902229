"""grpcio, which has its own BoringSSL without symbols."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from client import report, run_scenario


def plain():
    """Serves itself a call of each kind, one that fails, and one that it cancels."""

    def count(requests, _):
        for _ in requests:
            yield from (b"one", b"two" * 20_000)

    def refuse(_, context):
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "no room: 100% füll")

    def endless(_, context):
        while context.is_active():
            yield b"more"
            time.sleep(0.05)

    methods = {
        "Echo": grpc.unary_unary_rpc_method_handler(lambda request, _: request),
        "Count": grpc.stream_stream_rpc_method_handler(count),
        "Refuse": grpc.unary_unary_rpc_method_handler(refuse),
        "Endless": grpc.unary_stream_rpc_method_handler(endless),
    }
    server = grpc.server(
        ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("t.Test", methods)]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        channel.unary_unary("/t.Test/Echo")(b"hello", compression=grpc.Compression.Gzip)
        assert len(list(channel.stream_stream("/t.Test/Count")(iter([b"a", b"", b"c"])))) == 6
        stream = channel.unary_stream("/t.Test/Endless")(b"")
        next(stream)
        stream.cancel()
        try:
            channel.unary_unary("/t.Test/Refuse")(b"")
        except grpc.RpcError as error:
            report(error=f"gRPC {error.code().name}: {error.details()}")
    server.stop(1).wait()


def secure():
    """The gateway is no gRPC server, but it answers."""
    credentials = grpc.ssl_channel_credentials(Path("cert.pem").read_bytes())
    with grpc.secure_channel("localhost:9443", credentials) as channel:
        try:
            channel.unary_unary("/t.Test/Echo")(
                b"hello", metadata=[("x-script", '{"think_ms": 300}')]
            )
        except grpc.RpcError as error:
            report(error=error.code().name)


run_scenario(globals())

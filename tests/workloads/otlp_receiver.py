"""An OTLP receiver over HTTP (4318) and gRPC (4317), on OpenTelemetry's own message classes.

Its arguments are its answers to the first requests: a status, `STATUS:SECONDS` to ask for a pause,
or `partial`. It prints each request. With `--decode FILE` it prints those of an exported file.
"""

import base64
import gzip
import json
import os
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from client import report
from google.protobuf import json_format
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

answers = sys.argv[1:]


def from_json(text):
    """OTLP's JSON has ids in hexadecimal, where protobuf's has base64."""

    def convert(members):
        for name in {"traceId", "spanId", "parentSpanId"} & members.keys():
            members[name] = base64.b64encode(bytes.fromhex(members[name])).decode()
        return members

    document = json.loads(text, object_hook=convert)
    return json_format.ParseDict(document, messages.ExportTraceServiceRequest())


def plain(value):
    inner = getattr(value, value.WhichOneof("value"))
    return [plain(item) for item in inner.values] if value.HasField("array_value") else inner


def attributes(owner):
    return {attribute.key: plain(attribute.value) for attribute in owner.attributes}


def take(request, headers):
    """Reports a request, and returns the answer to it with any pause."""
    answer, _, pause = (answers.pop(0) if answers else "ok").partition(":")
    spans = [
        {
            "name": span.name,
            "trace": span.trace_id.hex(),
            "id": span.span_id.hex(),
            "parent": span.parent_span_id.hex(),
            "ms": (span.end_time_unix_nano - span.start_time_unix_nano) / 1e6,
            "status": span.status.code,
            "message": span.status.message,
            "attributes": attributes(span),
            "resource": attributes(group.resource),
            "events": [attributes(event) for event in span.events],
            "links": [{"id": link.span_id.hex(), **attributes(link)} for link in span.links],
        }
        for group in request.resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]
    report(answer=answer, time=time.time(), headers=headers, spans=spans)
    return answer, pause


def response(answer):
    partial = {"rejected_spans": 1, "error_message": "one too many"}
    partial = partial if answer == "partial" else None
    return messages.ExportTraceServiceResponse(partial_success=partial)


class Http(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/traces"
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers["content-length"]))
        body = gzip.decompress(body) if headers.get("content-encoding") == "gzip" else body
        is_json = headers["content-type"] == "application/json"
        parse = from_json if is_json else messages.ExportTraceServiceRequest.FromString
        answer, pause = take(parse(body), headers)
        # A careless server repeats the credentials that it refuses.
        refusal = Status(message=f"not with {headers.get('x-key')}")
        reply = refusal if answer.isdigit() else response(answer)
        reply = json_format.MessageToJson(reply).encode() if is_json else reply.SerializeToString()
        self.send_response(int(answer) if answer.isdigit() else 200)
        if pause:
            self.send_header("Retry-After", pause)
        self.send_header("Content-Type", headers["content-type"])
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


class Grpc(service.TraceServiceServicer):
    def Export(self, request, context):
        answer, pause = take(request, dict(context.invocation_metadata()))
        if pause:
            status = Status()
            status.details.add().Pack(RetryInfo(retry_delay={"seconds": int(pause)}))
            context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
        if answer.isupper():
            context.abort(grpc.StatusCode[answer], "not now")
        return response(answer)


def serve():
    http, rpc = ThreadingHTTPServer(("127.0.0.1", 4318), Http), grpc.server(ThreadPoolExecutor(2))
    service.add_TraceServiceServicer_to_server(Grpc(), rpc)
    if os.environ.get("MUTUAL_TLS"):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="cert.pem")
        context.load_cert_chain("leaf.pem", "leaf-key.pem")
        context.verify_mode = ssl.CERT_REQUIRED
        http.socket = context.wrap_socket(http.socket, server_side=True)
    rpc.add_insecure_port("127.0.0.1:4317")
    rpc.start()
    threading.Thread(target=http.serve_forever, daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()


if answers[:1] == ["--decode"]:
    with open(answers[1]) as lines:
        answers.clear()
        for line in lines:
            take(from_json(line), {})
else:
    serve()

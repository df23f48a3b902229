"""A bare chat client that counts every byte, for workloads that need no SDK."""

import gzip
import json
import os
import socket
import sys

if "TEST_INPUT" in os.environ:
    sys.stdin = os.fdopen(int(os.environ.pop("TEST_INPUT")))


def report(**facts):
    print(json.dumps(facts), flush=True)


def wait_for_test():
    report(waiting=True)
    sys.stdin.readline()


def request(prompt, stream=True, path="/v1/chat/completions", headers="", **script):
    messages = prompt if isinstance(prompt, list) else [{"role": "user", "content": prompt}]
    body = json.dumps({"model": "m", "stream": stream, "messages": messages}).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: model\r\nX-Script: {json.dumps(script)}\r\n{headers}"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def parse(body):
    """The id and the text of a chat response, streamed or not."""
    if body.startswith(b"{"):
        whole = json.loads(body)
        text = whole["choices"][0]["message"]["content"] if "choices" in whole else None
        return {"id": whole.get("id"), "text": text}
    chunks = [json.loads(line[6:]) for line in body.split(b"\n") if line.startswith(b"data: {")]
    deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
    return {"id": chunks[0]["id"], "text": "".join(delta.get("content", "") for delta in deltas)}


class Client:
    """Talks through anything that has `sendall` and `recv`."""

    def __init__(self, channel):
        self.channel = channel
        self.bytes = 0
        self.unread = b""

    @classmethod
    def connect(cls, host="127.0.0.1", tls=True):
        channel = socket.create_connection((host, 8443 if tls else 8080))
        channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            # Imported here, so that a workload can load another OpenSSL in its place.
            import ssl

            context = ssl.create_default_context(cafile="cert.pem")
            channel = context.wrap_socket(channel, server_hostname=host)
        return cls(channel)

    def send(self, data):
        self.channel.sendall(data)
        self.bytes += len(data)

    def call(self, prompt, **options):
        self.send(request(prompt, **options))
        return self.response()

    def response(self):
        head = self.take(delimiter=b"\r\n\r\n").lower()
        if b"content-length" in head:
            body = self.take(int(head.split(b"content-length:")[1].split()[0]))
        else:
            parts = []
            while not parts or parts[-1]:
                parts.append(self.take(int(self.take(delimiter=b"\r\n"), 16) + 2)[:-2])
            body = b"".join(parts)
        return parse(gzip.decompress(body) if b"gzip" in head else body)

    def take(self, count=None, delimiter=None):
        while (delimiter not in self.unread) if delimiter else (len(self.unread) < count):
            data = self.channel.recv(65536)
            assert data, "the server hung up"
            self.bytes += len(data)
            self.unread += data
        if delimiter:
            count = self.unread.index(delimiter) + len(delimiter)
        taken, self.unread = self.unread[:count], self.unread[count:]
        return taken


def run_scenario(scenarios):
    """Runs the function that the first argument names, with the other arguments."""
    scenarios[sys.argv[1]](*sys.argv[2:])

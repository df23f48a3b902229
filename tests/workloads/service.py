"""Workloads for the service, which never holds a process while it attaches."""

import contextlib
import itertools
import os
import select
import socket
import ssl
import sys
import threading
import time
from pathlib import Path

from client import Client, report, run_scenario, wait_for_test

INSTRUCTIONS = {"role": "system", "content": "You are a zebra keeper. Answer in brief."}


def hold():
    """Keeps the TLS library mapped."""
    wait_for_test()


def ask(prompt, host="127.0.0.1", tls="tls", uid=None):
    """One call, whose prompt names it."""
    if uid:
        # The other user may not be able to read Python's library.
        "".encode("idna")
        os.setuid(int(uid))
    messages = [INSTRUCTIONS, {"role": "user", "content": prompt}]
    report(**Client.connect(host, tls == "tls").call(messages))


def claim(case):
    messages = [INSTRUCTIONS, {"role": "user", "content": case}]
    report(**Client.connect().call(messages, headers=f"X-Case: {case}\r\n"))


def converse(traceparent=None):
    headers = f"traceparent: {traceparent}\r\n" if traceparent else ""
    client, messages = Client.connect(), [INSTRUCTIONS]
    for turn in range(2):
        messages.append({"role": "user", "content": f"question {turn} of {os.getpid()}"})
        answer = client.call(messages, headers=headers)
        messages.append({"role": "assistant", "content": answer["text"]})
        report(**answer)


def twice():
    client = Client.connect()
    client.call("before it is probed")
    wait_for_test()
    report(**client.call("after"))


def chatter():
    """Makes TLS calls to itself as fast as it can, with no socket, until its input ends."""
    from scripted import server_context

    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    context = ssl.create_default_context(cafile="cert.pem")
    client = context.wrap_bio(down, up, server_hostname="localhost")
    server = server_context().wrap_bio(up, down, server_side=True)
    for end in [client, server] * 3:
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()
    while not select.select([sys.stdin], [], [], 0)[0]:
        for _ in range(1000):
            client.write(b"x")
            server.read()


def refused():
    Client.connect().call("too many", stream=False, status=429, body={"error": {"message": "wait"}})


def steady(pause="0.02", words="12", padding="0"):
    """Calls until its input ends, each time on a new connection, and reports when."""
    ended = threading.Event()
    threading.Thread(target=lambda: (sys.stdin.read(), ended.set()), daemon=True).start()
    for number in itertools.takewhile(lambda _: not ended.wait(float(pause)), itertools.count()):
        began = time.time()
        client = Client.connect(tls=number % 2 == 0)
        answer = client.call(f"call {number} {os.urandom(int(padding)).hex()}", words=int(words))
        report(id=answer["id"], began=began, ended=time.time())
        client.call("no model's", path="/other", stream=False)
        client.channel.close()


def hand_over(uid):
    """Listens as root, and has a child of another user serve, as socket activation does."""
    listener = socket.create_server(("127.0.0.1", 8300))
    if os.fork():
        wait_for_test()
        return
    os.setuid(int(uid))
    connection, _ = listener.accept()
    connection.recv(65536)
    connection.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")


def from_a_lower_port():
    listener = socket.create_server(("127.0.0.1", 50051))
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    client.bind(("127.0.0.1", 20000 + os.getpid() % 10000))
    client.connect(listener.getsockname())
    server, _ = listener.accept()
    wait_for_test()
    client.sendall(b"GET /private HTTP/1.1\r\n\r\n")
    server.recv(65536)
    server.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
    client.recv(65536)


def activate(cgroup):
    """Listens, and only then becomes a unit's program, as systemd's child does."""
    listener = socket.create_server(("127.0.0.1", 8300))
    listener.set_inheritable(True)
    Path(cgroup, "cgroup.procs").write_text("0")
    os.execv(sys.executable, [sys.executable, __file__, "activated", str(listener.fileno())])


def activated(descriptor):
    listener = socket.socket(fileno=int(descriptor))
    report(waiting=True)
    while True:
        with listener.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")


run_scenario(globals())

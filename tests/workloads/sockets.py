"""TCP connections that are not HTTP, with what the kernel itself says about them."""

import os
import socket
import struct
import subprocess
import sys
import threading
import time

from client import report, run_scenario

PORT = 7000
TCP_CLOSE = 7


def info(channel):
    """Fields of struct tcp_info."""
    raw = channel.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 160)
    fields = {"retransmits": 100, "segments_in": 140}
    return {"state": raw[0]} | {
        name: struct.unpack_from("I", raw, at)[0] for name, at in fields.items()
    }


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def listen():
    return socket.create_server(
        ("::", PORT), family=socket.AF_INET6, dualstack_ipv6=True, backlog=512
    )


def abort(channel):
    channel.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    channel.close()


def finish(channel):
    """Ends the connection, after which its counters are final."""
    channel.shutdown(socket.SHUT_WR)
    while channel.recv(65536):
        pass
    wait_until(lambda: info(channel)["state"] == TCP_CLOSE)
    report(**info(channel), port=channel.getsockname()[1])


def serve():
    """Answers each read with one byte."""

    def answer(channel):
        with channel:
            try:
                while channel.recv(1 << 20):
                    channel.send(b"!")
            except ConnectionError:
                pass

    def accept(listener):
        while True:
            threading.Thread(target=answer, args=[listener.accept()[0]], daemon=True).start()

    threading.Thread(target=accept, args=[listen()], daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()


def upload(host):
    channel = socket.create_connection((host, PORT))
    channel.sendall(bytes(4 << 20))
    finish(channel)


def ping_pong(host, rounds=20):
    channel = socket.create_connection((host, PORT))
    for _ in range(rounds):
        channel.send(b"not HTTP at all")
        channel.recv(1)
    return channel


def small_packets(host):
    finish(ping_pong(host))


def compare_with_ss(host):
    channel = ping_pong(host)
    seen = subprocess.check_output(["ss", "-Htinp", f"dport = :{PORT}"], text=True).split()
    # A reset takes no further sample of the round trip.
    abort(channel)
    rtt = next(word for word in seen if word.startswith("rtt:"))[4:].split("/")[0]
    pid = seen[5].split("pid=")[1].split(",")[0]
    report(local=seen[3], remote=seen[4], pid=int(pid), rtt_ms=float(rtt))


def owners(*hosts):
    """A listener is made here, and served by a worker, while two others keep the CPUs busy."""
    listener, parent = listen(), os.getpid()
    for _ in range(2):
        if os.fork() == 0:
            while os.getppid() == parent:
                pass
            os._exit(0)
    if (worker := os.fork()) == 0:
        for _ in range(20):
            with listener.accept()[0] as channel:
                while channel.recv(100):
                    channel.send(b"!")
        os._exit(0)
    for host in ("127.0.0.1", "::1", *hosts) * 10:
        if (child := os.fork()) == 0:
            channel = ping_pong(host, rounds=1)
            report(pid=os.getpid(), port=channel.getsockname()[1], host=host, worker=worker)
            os._exit(0)
        os.waitpid(child, 0)
    os.waitpid(worker, 0)


def serve_until_close():
    """Answers HTTP/1.0 fashion, with a body that only the end of the connection ends."""
    listener = listen()
    print("ready", flush=True)
    with listener.accept()[0] as channel:
        channel.recv(65536)
        channel.sendall(b"HTTP/1.0 200 OK\r\n\r\nto the end")
    sys.stdin.read()


def troubles():
    """A refused connect; then a reader that lets its window close, waits, reads and resets."""
    assert socket.socket().connect_ex(("127.0.0.1", PORT + 1)) != 0
    listener = listen()
    writer = socket.create_connection(("127.0.0.1", PORT))
    reader = listener.accept()[0]
    writer.setblocking(False)
    began = time.monotonic()
    while time.monotonic() - began < 1:
        try:
            writer.send(bytes(65536))
        except BlockingIOError:
            time.sleep(0.01)
    reader.recv(100)
    report(unread_ms=(time.monotonic() - began) * 1000)
    abort(reader)
    wait_until(lambda: info(writer)["state"] == TCP_CLOSE)


run_scenario(globals())

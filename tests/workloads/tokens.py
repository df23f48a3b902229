"""The benchmark's workload: one thread streams a chat answer to itself over loopback TLS, with one
SSL_write and one SSL_read for each token."""

import socket
import ssl
import sys
import threading
import time

from client import report, request, wait_for_test
from scripted import server_context


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def connect() -> tuple[ssl.SSLSocket, ssl.SSLSocket]:
    listener = socket.create_server(("127.0.0.1", 0))
    near = socket.create_connection(listener.getsockname())
    far = listener.accept()[0]
    far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = server_context().wrap_socket(far, server_side=True, do_handshake_on_connect=False)
    handshake = threading.Thread(target=server.do_handshake)
    handshake.start()
    context = ssl.create_default_context(cafile="cert.pem")
    client = context.wrap_socket(near, server_hostname="127.0.0.1")
    handshake.join()
    return client, server


def main(tokens: int, event: str) -> None:
    client, server = connect()
    wait_for_test()
    client.write(request("stream"))
    server.read(4096)
    server.write(
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    )
    client.read(4096)

    token, write, read = chunk(f"{event}\n\n".encode()), server.write, client.read
    wall, cpu = time.perf_counter(), time.thread_time()
    for _ in range(tokens):
        write(token)
        read(4096)
    wall, cpu = time.perf_counter() - wall, time.thread_time() - cpu

    write(chunk(b"data: [DONE]\n\n") + chunk(b""))
    read(4096)
    report(wall_us=wall / tokens * 1e6, cpu_us=cpu / tokens * 1e6)
    sys.stdin.readline()


main(int(sys.argv[1]), sys.argv[2])

"""Model calls through CPython's ssl module. Each function is a scenario; each call is reported."""

import asyncio
import os
import signal
import ssl
import subprocess
import sys

from client import Client, parse, report, request, run_scenario, wait_for_test


def every_form(host="127.0.0.1"):
    """The same four calls over TLS and in plain, on one kept-alive connection each."""
    total = 0
    for tls in (True, False):
        client = Client.connect(host, tls)
        for stream in (True, False):
            for packed in (False, True):
                report(**client.call(f"form {stream} {packed}", stream=stream, gzip=packed))
        total += client.bytes
    report(bytes=total)


def once(host="127.0.0.1", words="12", pause_ms="0", transport="tls"):
    client = Client.connect(host, transport == "tls")
    report(**client.call("once", words=int(words), pause_ms=float(pause_ms)))


def timed():
    report(**Client.connect().call("timed", words=10, think_ms=400, pause_ms=50))


def on_request():
    """Opens a connection and uses it before it is recorded, and again afterwards."""
    old = Client.connect()
    old.call("before")
    wait_for_test()
    report(**old.call("old connection"), port=old.channel.getsockname()[1])
    report(**Client.connect().call("new connection"))
    subprocess.run([sys.executable, __file__, "once"], check=True)


def large(size, transport="tls", host="127.0.0.1"):
    prompt = "0123456789abcde " * (int(size) // 16)
    report(**Client.connect(host, transport == "tls").call(prompt, stream=False))


def burst(size):
    """One write to a memory BIO."""

    async def call():
        from scripted import read_message

        context = ssl.create_default_context(cafile="cert.pem")
        reader, writer = await asyncio.open_connection("127.0.0.1", 8443, ssl=context)
        writer.write(request("0123456789abcde " * (int(size) // 16), stream=False))
        report(**parse((await read_message(reader)).body))

    asyncio.run(call())


def overflow(transport):
    """Stops the recorder, which is our parent, for 10,000 small writes."""
    tls = transport == "tls"
    touched, bystander = Client.connect(tls=tls), Client.connect(tls=tls)
    report(**touched.call("before"))
    bystander.send(request("beside", stream=False)[:-5])
    data = request("x" * 2_000_000)
    os.kill(os.getppid(), signal.SIGSTOP)
    for start in range(0, len(data), 200):
        touched.send(data[start : start + 200])
    touched.response()
    os.kill(os.getppid(), signal.SIGCONT)
    wait_for_test()
    bystander.send(request("beside", stream=False)[-5:])
    report(**bystander.response())
    report(**touched.call("after"))
    report(bytes=touched.bytes + bystander.bytes)


def secrets(header, query, proxy, body, echoed):
    """Sends each secret a byte at a time, is refused, tries again, then sends nonsense."""
    headers = f"Authorization: Bearer {header}\r\nX-Api-Key: {echoed}\r\n"
    headers += f"Proxy-Authorization: Basic {proxy}\r\n"
    options = {"headers": headers, "path": f"/v1/chat/completions?key={query}&api-version=7"}
    prompt = f"Use {body} and {os.environ['VENDOR_API_KEY']} for case CASE-4711."
    refusal = {"error": {"message": f"Incorrect API key provided: {echoed}"}}
    for tls in (True, False):
        client = Client.connect(tls=tls)
        reply = {"text": f"Noted {body} for you.", "tools": [["store", {"key": body}]]}
        for script in ({"status": 401, "body": refusal}, reply):
            for byte in request(prompt, **options, **script):
                client.send(bytes([byte]))
            client.response()
        client.send(request(prompt, **options, body={}).replace(b'"model"', b"'model'"))
        client.response()
        client.send(f"POST /{body}\0 HTTP/1.1\r\n{headers}".encode())


def relay(lossy_host):
    """One thread serves TLS requests, and for each calls two TLS servers."""
    from scripted import read_message, server_context

    context = ssl.create_default_context(cafile="cert.pem")

    async def call(host, port, data):
        reader, writer = await asyncio.open_connection(host, port, ssl=context)
        writer.write(data)
        body = (await read_message(reader)).body
        writer.close()
        return body

    async def handle(reader, writer):
        prompt = (await read_message(reader)).body.decode()
        hosts = ("127.0.0.1", lossy_host)
        calls = [call(host, 8443, request(host + prompt, words=40, pause_ms=3)) for host in hosts]
        for host, body in zip(hosts, await asyncio.gather(*calls), strict=True):
            report(**parse(body), host=host)
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    async def main():
        await asyncio.start_server(handle, "127.0.0.1", 9443, ssl=server_context())
        asks = [call("127.0.0.1", 9443, request(str(index), path="/ask")) for index in range(8)]
        await asyncio.gather(*asks)

    asyncio.run(main())


def across_clock_step():
    """A conversation of two turns. The test moves the wall clock during the first."""
    client = Client.connect()
    client.send(request("first turn", words=20, pause_ms=50))
    client.unread = client.channel.recv(65536)
    wait_for_test()
    answer = client.response()["text"]
    turns = [("user", "first turn"), ("assistant", answer), ("user", "second turn")]
    client.call([{"role": role, "content": text} for role, text in turns])
    client.call("another sequence")


run_scenario(globals())

"""Model calls through CPython's ssl module. Each function is a scenario; each call is reported."""

import asyncio
import ctypes
import os
import signal
import socket
import ssl
import struct
import subprocess
import sys

from client import Client, parse, report, request, run_scenario, wait_for_test


def every_form(host="127.0.0.1"):
    """The same four calls over TLS and in plain, on one kept-alive connection each."""
    total = 0
    for tls in (True, False):
        client = Client.connect(host, tls)
        for stream in (True, False):
            for packed in ("", "gzip"):
                report(**client.call(f"form {stream} {packed}", stream=stream, encoding=packed))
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


def when_asked():
    """Has its TLS library loaded, and makes a call on a new connection each time it is nudged."""
    ssl.create_default_context()
    report(waiting=True)
    for _ in sys.stdin:
        report(**Client.connect().call("when asked"))


def hanging_up():
    """Gives up on one stream, and stops sending before another has been answered."""
    for tls in (True, False):
        client = Client.connect(tls=tls)
        client.send(request("cancelled", words=1000, pause_ms=20))
        client.take(delimiter=b"-1-")
        client.channel.close()
    client = Client.connect(tls=False)
    client.send(request("half closed", think_ms=50))
    client.channel.shutdown(socket.SHUT_WR)
    report(**client.response())


def through_a_tunnel():
    """Two conversations of two turns share a CONNECT tunnel and a stale trace context."""
    channel = socket.create_connection(("127.0.0.1", 3128))
    channel.sendall(b"CONNECT localhost:8443 HTTP/1.1\r\nHost: localhost:8443\r\n\r\n")
    assert b" 200 " in channel.recv(4096)
    context = ssl.create_default_context(cafile="cert.pem")
    client = Client(context.wrap_socket(channel, server_hostname="localhost"))
    stale = f"traceparent: 00-{'ab' * 16}-{'cd' * 8}-01\r\n"
    histories = [[{"role": "user", "content": topic}] for topic in ("tides", "taxes")]
    for history in histories * 2:
        answer = client.call(history, headers=stale)
        report(**answer)
        history += [{"role": "assistant", "content": answer["text"]}]
        history += [{"role": "user", "content": "go on"}]


def commands():
    """Runs what the model asks for, and other commands that end in each way."""
    line = "echo first; sleep 0.2; /bin/true"
    Client.connect().call("act", tools=[["shell", {"command": line}]])
    subprocess.run(line, shell=True, check=True)
    subprocess.run(["sh", "-c", "exit 3"], check=False)
    subprocess.run(["sh", "-c", "kill -TERM $$"], check=False)
    subprocess.run(["timeout", "5", "env", "true", "--api-key", "two words", "-u", "me:hunter2"])
    subprocess.run(["true", *["long word"] * 5000], check=True)


def under_seccomp():
    """Has a filter that kills it for the system call that a uretprobe's trampoline makes."""
    load, jump_if_equal, result, kill, allow = 0x20, 0x15, 0x06, 0x80000000, 0x7FFF0000
    rules = [(load, 0, 0, 0), (jump_if_equal, 0, 1, 335), (result, 0, 0, kill)]
    rules += [(result, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    program = struct.pack("HP", len(rules), ctypes.addressof(code))
    set_seccomp, filter_mode = 22, 2
    assert ctypes.CDLL(None).prctl(set_seccomp, filter_mode, program, 0, 0) == 0
    every_form()


def bundled_curl():
    """pycurl's wheel has its own libcurl and libssl."""
    import pycurl

    curl = pycurl.Curl()
    curl.setopt(pycurl.URL, "https://127.0.0.1:8443/v1/chat/completions")
    curl.setopt(pycurl.CAINFO, "cert.pem")
    curl.setopt(pycurl.POSTFIELDS, '{"model": "m", "stream": true, "messages": []}')
    report(**parse(curl.perform_rb()))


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

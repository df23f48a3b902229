"""Sequences that span recordings, are served over HTTP, or meet trouble on their host."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import syslog
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.request import urlopen

from client import Client, report, run_scenario, wait_for_test


def one_turn(name):
    """Goes on with the conversation that is kept in a file."""
    saved = Path(f"{name}.json")
    history = json.loads(saved.read_text()) if saved.exists() else []
    history.append({"role": "user", "content": f"{name}: go on"})
    answer = Client.connect().call(history, text="OK", headers=f"X-Case: {name}\r\n")
    saved.write_text(json.dumps([*history, {"role": "assistant", "content": answer["text"]}]))


def serve(works_alone):
    """An agent whose calls have nothing in common with the requests that it serves."""

    class Agent(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            for prompt in ("one", "two"):
                Client.connect().call(prompt, text="OK")
            self.send_response(204)
            self.end_headers()

    server = HTTPServer(("127.0.0.1", 8300), Agent)
    if works_alone == "yes":
        Client.connect().call("housekeeping", text="OK")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    wait_for_test()


def ask_twice():
    for _ in range(2):
        urlopen("http://127.0.0.1:8300/run", b"{}").read()


def with_a_log():
    def log(text):
        with open("app.log", "a") as file:
            print(text, file=file)

    log("starting")
    time.sleep(1.5)
    client = Client.connect()
    client.call("first", text="OK")
    log("RuntimeError: CUDA error: device-side assert triggered, api_key=hunter2hunter2")
    sum(range(10_000_000))
    log("carrying on")
    history = [{"role": "user", "content": "first"}, {"role": "assistant", "content": "OK"}]
    client.call([*history, {"role": "user", "content": "second"}], text="OK")


def lose_the_answer(host):
    client = Client.connect(host)
    client.call("warm", stream=False)
    wait_for_test()
    # The request is acknowledged first. If it were sent again, that ACK would show the hole.
    report(**client.call("lost", stream=False, think_ms=100))


def greedy_server():
    connection, _ = socket.create_server(("127.0.0.1", 8300)).accept()
    connection.recv(65536)
    syslog.syslog(syslog.LOG_ERR, "loading the model")
    Path("/dev/kmsg").write_text("<4>NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n")
    Path("/dev/kmsg").write_text("<6>a line about nobody\n")
    Path("/proc/self/oom_score_adj").write_text("1000")
    hoard = []
    while True:
        hoard.append(b"x" * (16 << 20))


def run_out_of_memory():
    """Calls a server that takes all the memory of their cgroup."""
    server = subprocess.Popen([sys.executable, __file__, "greedy_server"])
    while True:
        with contextlib.suppress(ConnectionRefusedError):
            client = Client(socket.create_connection(("127.0.0.1", 8300)))
            break
        time.sleep(0.1)
    wait_for_test()
    with contextlib.suppress(AssertionError, ConnectionError):
        client.call("hello")
    report(killed=server.pid, status=server.wait(), own=os.getpid())
    wait_for_test()


run_scenario(globals())

"""JSON-RPC between processes, through each kind of descriptor and system call."""

import json
import os
import socket
import subprocess
import sys

from client import run_scenario


def line(**members):
    return json.dumps({"jsonrpc": "2.0", **members}).encode() + b"\n"


def server(name):
    print("a banner that is no message", flush=True)
    for text in sys.stdin.buffer:
        request = json.loads(text)
        result = {"content": [{"type": "text", "text": f"{name} has {len(text)}"}]}
        stray = line(id=99, result=result) if name == "pipe" else b""
        os.write(1, line(id=request["id"], result=result) + stray)


def client():
    """Two servers are both asked with the id 1, and are heard in the other order."""
    near, far = socket.socketpair()
    command, pipe = [sys.executable, __file__, "server"], subprocess.PIPE
    piped = subprocess.Popen([*command, "pipe"], stdin=pipe, stdout=pipe)
    paired = subprocess.Popen([*command, "socket"], stdin=far, stdout=far)
    other = subprocess.Popen([*command, "other"], stdin=pipe, stdout=pipe)

    def parts(tool):
        data = line(
            id=1, method="tools/call", params={"name": tool, "arguments": {"a": "x" * 9000}}
        )
        return [data[:100], b"", data[100:5000], data[5000:]]

    os.writev(piped.stdin.fileno(), parts("by_pipe"))
    near.sendmsg(parts("by_socket"))
    heard = b""
    while b"result" not in heard:
        near.recv(4096, socket.MSG_PEEK)
        heard = near.recvmsg(4096)[0]
    near.shutdown(socket.SHUT_WR)
    piped.communicate()
    paired.wait()
    # This is JSON-RPC, and not MCP.
    other.communicate(line(id=1, method="eth_blockNumber"))


run_scenario(globals())

"""Runs its arguments on a new terminal, types a line and Ctrl-C, and prints what came back."""

import os
import pty
import sys

pid, terminal = pty.fork()
if pid == 0:
    os.execvp(sys.argv[1], sys.argv[1:])

seen = b""
for prompt, keys in ((b"name?", b"typed\n"), (b"interrupt?", b"\x03"), (b"done", b"")):
    while prompt not in seen:
        seen += os.read(terminal, 1024)
    os.write(terminal, keys)
print(seen.decode(), "status", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))

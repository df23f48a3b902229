"""Another tool's classifier: it counts the IPv4 packets that come in on one interface, and
redirects them to the ingress of another, as Cilium does. Each line on standard input gets a report.
"""

import ctypes
import os
import socket
import struct
import subprocess
import sys

from client import report

MAP_CREATE, MAP_LOOKUP, PROG_LOAD, OBJ_PIN, PROG_QUERY, LINK_CREATE = 0, 1, 5, 6, 16, 28
TCX_INGRESS, TCX_EGRESS = 46, 47
libc = ctypes.CDLL(None, use_errno=True)


def bpf(command, layout, *values):
    buffers = [
        ctypes.create_string_buffer(value) if isinstance(value, bytes) else value
        for value in values
    ]
    numbers = [value if isinstance(value, int) else ctypes.addressof(value) for value in buffers]
    attributes = ctypes.create_string_buffer(struct.pack(layout, *numbers), 128)
    result = libc.syscall(321, command, attributes, 128)
    assert result >= 0, os.strerror(ctypes.get_errno())
    return result, attributes.raw


def assemble(counts, target):
    program = [
        (0x61, 2, 1, 16, 0),  # r2 = skb->protocol
        (0x55, 2, 0, 13, socket.htons(0x0800)),  # if it is not IPv4, go to the last two
        (0x62, 10, 0, -4, 0),  # key = 0
        (0xBF, 2, 10, 0, 0),
        (0x07, 2, 0, 0, -4),
        (0x18, 1, 1, 0, counts),
        (0, 0, 0, 0, 0),
        (0x85, 0, 0, 0, 1),  # bpf_map_lookup_elem
        (0x15, 0, 0, 2, 0),
        (0xB7, 1, 0, 0, 1),
        (0xDB, 0, 1, 0, 0),  # add 1
        (0xB7, 1, 0, 0, target),
        (0xB7, 2, 0, 0, 1),
        (0x85, 0, 0, 0, 23),  # bpf_redirect(target, BPF_F_INGRESS)
        (0x95, 0, 0, 0, 0),
        (0xB7, 0, 0, 0, 0),  # TC_ACT_OK
        (0x95, 0, 0, 0, 0),
    ]
    return b"".join(
        struct.pack("BBhi", op, to | source << 4, at, value)
        for op, to, source, at, value in program
    )


def main(mode, interface, target):
    index = socket.if_nametoindex(interface)
    counts = bpf(MAP_CREATE, "IIII", 2, 4, 8, 1)[0]
    code = assemble(counts, socket.if_nametoindex(target))
    program = bpf(PROG_LOAD, "IIQQ", 3, len(code) // 8, code, b"Dual MIT/GPL")[0]
    if mode == "tcx":
        bpf(LINK_CREATE, "III", program, index, TCX_INGRESS)
    else:
        os.mkdir("bpffs")
        subprocess.run("mount -t bpf none bpffs".split(), check=True)
        bpf(OBJ_PIN, "QI", b"bpffs/neighbour", program)
        subprocess.run(f"tc qdisc add dev {interface} clsact".split(), check=True)
        add = (
            f"tc filter add dev {interface} ingress prio 1 handle 1 bpf da pinned ./bpffs/neighbour"
        )
        subprocess.run(add.split(), check=True)

    def programs(hook, attach_type):
        if mode == "tcx":
            return struct.unpack_from("I", bpf(PROG_QUERY, "II", index, attach_type)[1], 24)[0]
        return subprocess.check_output(f"tc filter show dev {interface} {hook}".split()).count(
            b"handle"
        )

    print("ready", flush=True)
    for _ in sys.stdin:
        packets = ctypes.c_uint64()
        bpf(MAP_LOOKUP, "IQQ", counts, bytes(4), packets)
        report(
            packets=packets.value,
            programs=[programs("ingress", TCX_INGRESS), programs("egress", TCX_EGRESS)],
        )


main(*sys.argv[1:])

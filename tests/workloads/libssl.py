"""Model calls through a libssl that is loaded with dlopen and called directly."""

import ctypes
import select
import socket
import threading
from ctypes import byref, c_char_p, c_int, c_long, c_size_t, c_uint64, c_void_p

from client import Client, report, request, run_scenario

WANT_READ, WANT_WRITE = 2, 3
SO_MAX_PACING_RATE, UNLIMITED = 47, -1
AFTER_BIO_WRITE = 0x83


class Tls:
    """One SSL structure, for one connection after another."""

    def __init__(self, path):
        self.library = ctypes.CDLL(path)
        for name in ("TLS_client_method", "SSL_CTX_new", "SSL_new"):
            getattr(self.library, name).restype = c_void_p
        context = self.library.SSL_CTX_new(c_void_p(self.library.TLS_client_method()))
        self.ssl = c_void_p(self.library.SSL_new(c_void_p(context)))
        self.suffix = ""
        self.retries = 0

    def connect(self):
        self.socket = socket.socket()
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.connect(("127.0.0.1", 8443))
        assert self.library.SSL_clear(self.ssl) == 1
        self.library.SSL_set_fd(self.ssl, self.socket.fileno())
        assert self.library.SSL_connect(self.ssl) == 1
        self.socket.setblocking(False)
        return Client(self)

    def transfer(self, name, buffer, size):
        """Repeats the call with the same arguments until it succeeds, as OpenSSL requires."""
        function, count = getattr(self.library, name + self.suffix), c_size_t()
        rest = {"": [c_int(size)], "_ex": [c_size_t(size), byref(count)]}.get(
            self.suffix, [c_size_t(size), c_uint64(0), byref(count)]
        )
        while (result := function(self.ssl, buffer, *rest)) <= 0:
            error = self.library.SSL_get_error(self.ssl, result)
            assert error in (WANT_READ, WANT_WRITE), error
            if error == WANT_WRITE:
                self.retries += 1
                self.socket.setsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, UNLIMITED)
            waiting = ([self.socket], []) if error == WANT_READ else ([], [self.socket])
            select.select(*waiting, [])
        return count.value if self.suffix else result

    def sendall(self, data):
        assert self.transfer("SSL_write", c_char_p(data), len(data)) == len(data)
        self.suffix = self.suffix.removesuffix("2")

    def recv(self, size):
        buffer = ctypes.create_string_buffer(size)
        return buffer[: self.transfer("SSL_read", buffer, size)]


def each_function(path):
    """Single writes of 16 KiB + 1 and of 4 MiB, through every write and read function."""
    tls = Tls(path)
    client = tls.connect()
    # Held back until a write has had to wait, however fast the server reads.
    tls.socket.setsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, 200_000)
    for suffix in ("", "_ex", "_ex2"):
        for size in (16 * 1024 + 1, 4 << 20) if hasattr(tls.library, "SSL_write" + suffix) else ():
            tls.suffix = suffix
            prompt = ("0123456789abcde " * (size // 16))[: size - len(request(""))]
            prompt = prompt[: len(prompt) - (len(request(prompt)) - size)]
            assert len(request(prompt)) == size
            report(**client.call(prompt), prompt_bytes=len(prompt))
    report(bytes=client.bytes, retries=tls.retries)


def churn(path, count):
    tls, descriptors = Tls(path), set()
    for index in range(int(count)):
        client = tls.connect()
        descriptors.add(tls.socket.fileno())
        report(**client.call(str(index), stream=False))
        tls.socket.close()
    report(descriptors=len(descriptors))


def answered_early(path):
    """One thread reads the whole answer before the write of the request returns in another."""
    tls, is_held, is_answered = Tls(path), threading.Event(), threading.Event()
    client = tls.connect()

    @ctypes.CFUNCTYPE(c_long, c_void_p, c_int, c_void_p, c_int, c_long, c_long)
    def hold(_bio, operation, _data, _size, _unused, result):
        if operation == AFTER_BIO_WRITE:
            is_held.set()
            is_answered.wait()
        return result

    tls.library.SSL_get_wbio.restype = c_void_p
    tls.library.BIO_set_callback(c_void_p(tls.library.SSL_get_wbio(tls.ssl)), hold)
    writer = threading.Thread(target=client.send, args=[request("early")])
    writer.start()
    # An SSL object is not safe for two threads that both run in it.
    is_held.wait()
    report(**client.response())
    is_answered.set()
    writer.join()
    report(**client.call("and another"))


run_scenario(globals())

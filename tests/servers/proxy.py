"""A TCP proxy on loopback that can cut its connections, go silent, and add delay."""

import queue
import socket
import threading
import time
from contextlib import AbstractContextManager, suppress


class Proxy(AbstractContextManager):
    """Listens on `port`. `delay` is the seconds added each way, so a round trip grows by twice that."""

    def __init__(self, target_port, delay=0.0):
        self.delay = delay
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._silent = False
        self._open = set()
        self._muted = set()
        _in_background(self._accept)

    def __exit__(self, *_):
        _shut(self._listener)
        self._listener.close()
        self.cut()

    def cut(self):
        """Closes every connection. New ones work."""
        for connection in list(self._open):
            _shut(connection)

    def go_silent(self):
        """Connections, also new ones, stay open but carry nothing ever again, not even their closing."""
        self._silent = True
        self._muted |= self._open

    def resume(self):
        """New connections work again, as after a firewall has forgotten the old ones."""
        self._silent = False

    def _accept(self):
        with suppress(OSError):
            while True:
                _in_background(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            pair = {client, server}
            for each in pair:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._open |= pair
            if self._silent:
                self._muted |= pair
            upward = _in_background(self._carry, client, server)
            self._carry(server, client)
            upward.join()
            self._open -= pair
            self._muted -= pair

    def _carry(self, source, sink):
        # Reading goes on while earlier bytes wait, so delay does not limit the rate.
        in_flight = queue.Queue(maxsize=256)
        delivery = _in_background(self._deliver, in_flight, sink)
        with suppress(OSError):
            while data := source.recv(256 * 1024):
                in_flight.put((time.monotonic() + self.delay, data))
        in_flight.put(None)
        delivery.join()

    def _deliver(self, in_flight, sink):
        for due, data in iter(in_flight.get, None):
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            if sink not in self._muted:
                with suppress(OSError):
                    sink.sendall(data)
        if sink not in self._muted:
            _shut(sink)


def _in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _shut(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)

"""A TCP proxy on loopback, which can hold back what flows in either direction."""

import itertools
import socket
import threading
from contextlib import suppress

from harness.brokers import free_port


class Proxy:
    """Deals its connections out to `targets`, and passes over those that refuse.

    While `forth` or `back` is clear, the bytes of that direction wait and so does their end, as when a network drops
    packets. They arrive late once it is set again.
    """

    def __init__(self, *targets: str) -> None:
        self.forth, self.back = threading.Event(), threading.Event()
        self.heal()
        self._targets = targets
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        self._listener = socket.create_server(("127.0.0.1", port))
        threading.Thread(target=self._accept, daemon=True).start()

    def heal(self) -> None:
        self.forth.set()
        self.back.set()

    def close(self) -> None:
        """Its connections end with the processes that made them."""
        self.heal()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            for turn in itertools.cycle(range(len(self._targets))):
                caller, _ = self._listener.accept()
                targets = self._targets[turn:] + self._targets[:turn]
                threading.Thread(target=self._serve, args=(caller, targets), daemon=True).start()

    def _serve(self, caller: socket.socket, targets: tuple[str, ...]) -> None:
        with caller:
            self.forth.wait()
            for target in targets:
                host, port = target.split(":")
                with suppress(OSError), socket.create_connection((host, int(port))) as callee:
                    answers = threading.Thread(target=carry, args=(callee, caller, self.back), daemon=True)
                    answers.start()
                    carry(caller, callee, self.forth)
                    answers.join()
                    return
            self.back.wait()


def carry(source: socket.socket, sink: socket.socket, gate: threading.Event) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            gate.wait()
            sink.sendall(data)
    gate.wait()
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)

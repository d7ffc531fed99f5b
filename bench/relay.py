"""Carrying a connection's bytes late, to stand for a network on loopback."""

import contextlib
import queue
import socket
import threading
import time


class Way:
    """One direction. It holds what it carries unless `open`, and keeps it in `seen` if asked."""

    def __init__(self, delay: float, keeps: bool = False) -> None:
        self.delay, self.keeps = delay, keeps
        self.seen, self.open = bytearray(), threading.Event()
        self.open.set()

    def start(self, source: socket.socket, target: socket.socket) -> None:
        pieces: queue.SimpleQueue[tuple[float, bytes] | None] = queue.SimpleQueue()
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def read() -> None:
            with contextlib.suppress(OSError):
                while piece := source.recv(1 << 20):
                    if self.keeps:
                        self.seen += piece
                    pieces.put((time.monotonic() + self.delay, piece))
            pieces.put(None)

        def write() -> None:
            with contextlib.suppress(OSError):
                while (item := pieces.get()) is not None:
                    due, piece = item
                    if (early := due - time.monotonic()) > 0:
                        time.sleep(early)
                    self.open.wait()
                    target.sendall(piece)
                target.shutdown(socket.SHUT_WR)

        for work in (read, write):
            threading.Thread(target=work, daemon=True).start()


def delayed(address: str, round_trip: float) -> str:
    """Another address for that one, which lasts as long as this process."""
    listener = socket.create_server(("127.0.0.1", 0))
    host, _, port = address.rpartition(":")

    def serve() -> None:
        while True:
            near, far = listener.accept()[0], socket.create_connection((host, int(port)))
            Way(round_trip / 2).start(near, far)
            Way(round_trip / 2).start(far, near)

    threading.Thread(target=serve, daemon=True).start()
    return f"127.0.0.1:{listener.getsockname()[1]}"

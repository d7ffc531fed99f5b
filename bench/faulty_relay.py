"""A path to a worker that is cut or falls silent, to stand for a bad network on loopback."""

import contextlib
import itertools
import socket
import struct
import threading
from collections.abc import Iterable, Iterator
from typing import Self

Path = tuple[socket.socket, socket.socket]


def _close(path: Path, resets: bool) -> None:
    """Each end closes once the thread that reads it has woken."""
    for end in path:
        with contextlib.suppress(OSError):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))
            end.shutdown(socket.SHUT_RD if resets else socket.SHUT_RDWR)


class FaultyRelay:
    """Each connection reaches the worker from another of loopback's addresses."""

    def __init__(self, worker_address: str) -> None:
        host, _, port = worker_address.rpartition(":")
        self._worker = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.carried = self.cuts = 0  # Bytes, either way, and the cuts that cut_after has made.
        self._lock = threading.Lock()
        self._live: set[Path] = set()
        self._dead: set[Path] = set()  # They stay open, and pass nothing on.
        self._ages: dict[Path, int] = {}
        self._spared: Path | None = None
        self._due: list[int] = []  # The last is the next.
        self._is_down = self._is_silent = False
        self._flowing = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut_after(self, counts: Iterable[int]) -> None:
        """Cuts all connections when each of those numbers of bytes from now have been carried."""
        with self._lock:
            self._due = sorted((self.carried + count for count in counts), reverse=True)

    @contextlib.contextmanager
    def down(self) -> Iterator[None]:
        """Closes all connections, and any new one at once."""
        with self._lock:
            self._is_down = True
            self._close_live(resets=False)
        yield
        self._is_down = False

    @contextlib.contextmanager
    def silent(self) -> Iterator[None]:
        """The connections of this time pass nothing on ever again, as after a change of network."""
        with self._lock:
            self._is_silent = True
            self._dead |= self._live
            self._live.clear()
        yield
        self._is_silent = False

    @contextlib.contextmanager
    def stalled(self, spares_first: bool = False) -> Iterator[None]:
        """Holds all bytes, or all but the oldest connection's, and then passes them on."""
        with self._lock:
            self._spared = min(self._live, key=self._ages.__getitem__) if spares_first else None
        self._flowing.clear()
        yield
        self._flowing.set()

    def _close_live(self, resets: bool) -> None:
        for path in self._live:
            _close(path, resets)
        self._live.clear()

    def _accept(self) -> None:
        for count in itertools.count():
            try:
                near = self._listener.accept()[0]
            except OSError:
                return
            far = socket.socket()
            path = (near, far)
            with self._lock:
                if not self._is_down and not self._is_silent:
                    far.bind((f"127.0.0.{2 + count % 200}", 0))
                    if far.connect_ex(self._worker) == 0:
                        self._live.add(path)
                        self._ages[path] = count
                elif self._is_silent:
                    self._dead.add(path)
            threading.Thread(target=self._serve, args=[path], daemon=True).start()

    def _serve(self, path: Path) -> None:
        near, far = path
        with near, far:
            for end in path:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self._carry, args=[path, far, near], daemon=True)
            back.start()
            self._carry(path, near, far)
            back.join()
            with self._lock:
                self._live.discard(path)
                self._dead.discard(path)
                self._ages.pop(path, None)

    def _carry(self, path: Path, source: socket.socket, target: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while (path in self._live or path in self._dead) and (piece := source.recv(1 << 16)):
                if path != self._spared:
                    self._flowing.wait()
                with self._lock:
                    room = self._due[-1] - self.carried if self._due else len(piece) + 1
                    passed = piece[:room] if path in self._live else b""
                    self.carried += len(passed)
                    cuts = path in self._live and room <= len(piece)
                    if cuts:
                        self._due.pop()
                        self.cuts += 1
                        with contextlib.suppress(OSError):
                            target.send(passed, socket.MSG_DONTWAIT)
                        self._close_live(resets=self.cuts % 2 == 0)
                if passed and not cuts:
                    target.sendall(passed)
        if path in self._live:
            with contextlib.suppress(OSError):
                target.shutdown(socket.SHUT_WR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock, self._listener:
            self._is_down, self._is_silent = True, False
            self._listener.shutdown(socket.SHUT_RDWR)
            for path in self._live | self._dead:
                _close(path, resets=False)
        self._flowing.set()

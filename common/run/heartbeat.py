"""Notices a rank that has died or cannot be reached, even while this one waits for it.

The first rank has an idle connection to each other one. The operating system closes it when a process dies,
and probes it for a cut link. No Python code has to answer, so a rank may hold the GIL for any time.
"""

import contextlib
import os
import socket
import sys
import threading
from typing import Any, Self

from sotarl.common.ranks import LostRankError, Ranks

SECONDS_BETWEEN_PROBES = 3
UNANSWERED_PROBES = 9
SECONDS_TO_CONNECT = 300
# After a failure, the main thread has this long to raise its own error.
SECONDS_TO_END = 10
# A rank that has finished sends this before it closes its connection.
FINISHED = b"."


def lost_rank_message(cause: object) -> str:
    return (
        "Another rank has ended or cannot be reached, so the run stops. If it failed, its own message says "
        f"why. The same command, with the same run folder, resumes from the last checkpoint.\nCause: {cause}"
    )


class Heartbeat:
    def __init__(self, ranks: Ranks, first_host: str) -> None:
        try:
            self.links = _connect(ranks, first_host)
        except OSError as error:
            raise LostRankError(f"no connection with the first rank, at {first_host}: {error}") from None
        self.ended = threading.Event()
        # Once another rank has failed, or does not answer, how that showed.
        self.loss: str | None = None
        self.threads = [threading.Thread(target=self._watch, args=[link], daemon=True) for link in self.links]
        for link in self.links:
            _probe_when_idle(link)
            # A forked worker that outlives this rank would keep the connection open.
            os.register_at_fork(after_in_child=link.close)

    def __enter__(self) -> Self:
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, error_type: Any, *_: object) -> None:
        self.ended.set()
        if error_type is None:
            for link in self.links:
                with contextlib.suppress(OSError):
                    link.sendall(FINISHED)
        else:
            self._hang_up()
        for thread, link in zip(self.threads, self.links, strict=True):
            thread.join()
            link.close()

    def _watch(self, link: socket.socket) -> None:
        try:
            if link.recv(1) == FINISHED:
                return
            cause = "its connection was closed"
        except OSError as error:
            cause = str(error)
        self.loss = self.loss or cause
        self._hang_up()
        if not self.ended.wait(SECONDS_TO_END):
            # The main thread is blocked in an exchange that nothing can interrupt.
            print(f"Error: {lost_rank_message(self.loss)}", file=sys.stderr, flush=True)
            os._exit(1)

    def _hang_up(self) -> None:
        """Tells the other ranks that the run has failed, and wakes this rank's own threads."""
        for link in self.links:
            with contextlib.suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)


def _connect(ranks: Ranks, first_host: str) -> list[socket.socket]:
    if not ranks.is_first:
        port = ranks.from_first(0)
        return [socket.create_connection((first_host, port), SECONDS_TO_CONNECT)]
    has_ipv6 = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if has_ipv6 else socket.AF_INET
    with socket.create_server(("", 0), family=family, backlog=ranks.count, dualstack_ipv6=has_ipv6) as server:
        server.settimeout(SECONDS_TO_CONNECT)
        ranks.from_first(server.getsockname()[1])
        return [server.accept()[0] for _ in range(ranks.count - 1)]


def _probe_when_idle(link: socket.socket) -> None:
    idle_option = getattr(socket, "TCP_KEEPALIVE" if sys.platform == "darwin" else "TCP_KEEPIDLE")
    link.settimeout(None)
    link.setsockopt(socket.IPPROTO_TCP, idle_option, SECONDS_BETWEEN_PROBES)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, SECONDS_BETWEEN_PROBES)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, UNANSWERED_PROBES)
    link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

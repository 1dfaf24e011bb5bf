"""Listening, and stopping in good order."""

import ipaddress
import signal
import socket
import threading
from contextlib import suppress
from typing import Any

from finegrain._util.errors import InputError

TOKEN = "FINEGRAIN_TOKEN"


def is_local(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower().rstrip(".").rpartition(".")[2] == "localhost"


def check_host(host: str, is_guarded: bool) -> None:
    if not (is_local(host) or is_guarded):
        raise InputError(
            f"--host {host}: other computers could then call this server. Set ${TOKEN} to a secret that they must "
            "send, or pass --no-token to let anyone in."
        )


def bound_socket(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, proto=socket.IPPROTO_TCP)[0]
        plain = socket.create_server(address, family=family)
    except (OSError, OverflowError) as error:
        raise InputError(f"{host}:{port}: cannot listen there ({error}). Choose another --port or --host.") from error
    # Only on a socket that is known to be TCP does asyncio send small answers at once, and not 40 ms later.
    return socket.socket(family, kind, protocol, plain.detach())


def run(app: Any, listener: socket.socket) -> None:
    """Until SIGTERM or Ctrl-C, and until the requests that have been accepted are answered."""
    import uvicorn

    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False, ws="none"))
    # uvicorn raises the signal again once it has finished, which would count as a failure.
    signals = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, server.handle_exit) for number in signals}
    try:
        server.run([listener])
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

"""`triage serve`."""

import os
import socket
from contextlib import closing
from ipaddress import ip_address
from pathlib import Path

from datamodules.errors import InputError

TOKEN_VARIABLE = "TRIAGE_TOKEN"


def run(folder: Path, state: Path, host: str, port: int, audit: float | None, device: str | None) -> None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token and not _is_loopback(host):
        raise InputError(f"--host {host} can be reached from other machines. Set a secret token in ${TOKEN_VARIABLE}.")
    if not 0 <= port < 2**16:
        raise InputError(f"--port is {port}, but a port is from 0 to 65535.")
    import uvicorn

    from triage.serving.desk import Desk
    from triage.serving.http import build_app

    desk, name = Desk(folder, state, audit, device), f"[{host}]" if ":" in host else host
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with closing(desk.records), socket.create_server((host, port), family=family) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        app = build_app(desk, token, None if token else [name, "localhost", "127.0.0.1"])
        print(f"Serving {folder} at http://{name}:{listener.getsockname()[1]}. The interface is at /docs.", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

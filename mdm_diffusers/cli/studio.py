"""`mdm studio`."""

import socket
import sys
import webbrowser
from importlib.util import find_spec
from pathlib import Path

from mdm_diffusers.bundled import DEFAULT_MODEL, bundled, locate

_EXTRA = ("starlette", "uvicorn")


def studio(
    model: str = DEFAULT_MODEL,
    styles: Path | None = None,
    host: str = "127.0.0.1",
    port: int = 7860,
    browser: bool = True,
) -> None:
    """Prompt, blend, direct, train and export in a web page.

    Args:
        model: The base model: a bundled name, a folder or a Hub id.
        styles: A folder of style folders to offer. By default those of the model, if it is a bundled one.
        host: The address to listen on. With 0.0.0.0, anyone on your network can use the studio.
        port: The port to listen on; 0 takes any free one.
        browser: Open the page in your browser.
    """
    if not all(map(find_spec, _EXTRA)):
        raise ValueError('The studio needs its extra. In your clone of mdm-diffusers, run: pip install ".[studio]"')
    folder = locate(model, "pipelines")
    offered = bundled("adapters", folder.name) if folder and folder in bundled("pipelines").values() else {}
    if styles and not (offered := {file.parent.name: file.parent for file in sorted(styles.glob("*/*.safetensors"))}):
        raise ValueError(f"{styles} holds no style folders. Name the folder that they are in.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise ValueError(f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port.") from None

    with listener:
        print("Loading the model...", file=sys.stderr)
        from accelerate import PartialState

        from mdm_diffusers.studio.engine import Engine
        from mdm_diffusers.studio.server import make_server

        server = make_server(Engine(model, offered, PartialState().device), listener)
        address, port = listener.getsockname()[:2]
        name = "localhost" if address in ("0.0.0.0", "::") else f"[{address}]" if ":" in address else address
        url = f"http://{name}:{port}/"
        print(f"The studio is at {url} (Ctrl+C stops it)", flush=True)
        if browser:
            webbrowser.open(url)
        server.run([listener])

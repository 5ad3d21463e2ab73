"""The web server: the page, the calls of `StudioApi`, and uploads."""

import asyncio
import ipaddress
import mimetypes
import os
import re
import socket
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager
from pathlib import Path
from threading import Event
from typing import Any
from urllib.parse import quote

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from mdm_diffusers.preview.webpage import PLAYER
from mdm_diffusers.studio.api import StudioApi
from mdm_diffusers.studio.calls import ABANDONED, collecting_warnings
from mdm_diffusers.studio.engine import Engine
from mdm_diffusers.studio.uploads import MAX_FILE_BYTES, MissingFilesError, Uploads

_CALLS = [name for name in vars(StudioApi) if not name.startswith("_") and name != "close"]
_MAX_WARNING = 2000  # characters, since it travels in a header


class _FreshFiles(StaticFiles):
    """A browser checks these before it uses its copy, so that an upgrade never meets an older page."""

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers["Cache-Control"] = "no-cache"
        return response


def make_server(engine: Engine, listener: socket.socket) -> uvicorn.Server:
    """A server to be `run([listener])`."""
    api = StudioApi(engine, uploads := Uploads())
    without_paths = _path_remover(engine.model)

    def route(address: str, handle: Callable[[Request], Awaitable[Any]]) -> Route:
        async def answer(request: Request) -> Response:
            # Another site's page cannot send a header of its own making here, since this server never permits that.
            if "x-studio" not in request.headers:
                return JSONResponse({"error": "Only the studio's own page may ask this."}, 403)
            try:
                with collecting_warnings() as found:
                    result = await handle(request)
            except MissingFilesError as error:
                return JSONResponse({"error": "The studio has no room for these files.", "missing": error.args}, 409)
            except (ValueError, FileNotFoundError, ClientDisconnect, CancelledError) as error:
                return JSONResponse({"error": without_paths(str(error))}, 400)
            headers = {"X-Warning": quote(without_paths("\n".join(dict.fromkeys(found)))[:_MAX_WARNING])}
            if isinstance(result, bytes):
                return Response(result, headers=headers, media_type="application/octet-stream")
            return JSONResponse({} if result is None else result, headers=headers)

        return Route(address, answer, methods=["POST"])

    async def upload(request: Request) -> None:
        await uploads.add(request.path_params["id"], request.query_params.get("name", ""), request.stream())

    async def call(request: Request) -> Any:
        method, body = getattr(api, request.url.path.rpartition("/")[2]), await request.json()
        ABANDONED.set(abandoned := Event())
        leaving = asyncio.ensure_future(request.receive())  # after the body, all that can come is the page's leaving
        leaving.add_done_callback(lambda _: abandoned.set())
        try:
            return await run_in_threadpool(method, body)
        finally:
            leaving.cancel()

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        try:
            yield
        finally:
            api.close()
            uploads.close()

    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may say otherwise, and then modules do not load
    routes = [
        route("/files/{id}", upload),
        *(route(f"/api/{name}", call) for name in _CALLS),
        Mount("/player", _FreshFiles(directory=PLAYER)),
        Mount("/", _FreshFiles(directory=Path(__file__).with_name("page"), html=True)),
    ]
    # On loopback, any other name for this machine is a foreign site's, pointed here to get around the browser's rules.
    address = ipaddress.ip_address(listener.getsockname()[0])
    hosts = ["localhost", str(address), f"[{address}]"] if address.is_loopback else ["*"]
    guard = Middleware(TrustedHostMiddleware, allowed_hosts=hosts)
    app = Starlette(routes=routes, middleware=[guard], lifespan=lifespan, max_body_size=MAX_FILE_BYTES)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio does so only for sockets that it makes
    return uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))


def _path_remover(model: str) -> Callable[[str], str]:
    """Gives the library's message with files named as the user knows them."""
    roots = [Path(tempfile.gettempdir()), Path(__file__).parents[2], Path(model).absolute().parent]
    known = {str(form) for root in roots for form in (root, root.resolve()) if form != form.parent}
    anywhere = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    folders = re.compile(rf"(?:{anywhere})(?:[\\/][^\\/\s]+)*{re.escape(os.sep)}")
    return lambda message: folders.sub("", message)

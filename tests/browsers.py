"""The system's Chromium and Firefox, driven by Playwright; Firefox over WebDriver BiDi. Neither calls home."""

import io
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

# Playwright's own defaults already turn off most of both browsers' background networking.
CHROMIUM_OPTIONS = ["--disable-background-networking", "--disable-component-update", "--enable-unsafe-swiftshader"]
FIREFOX_PREFERENCES = {
    "app.update.enabled": False,
    "browser.download.alwaysOpenPanel": False,  # which would take the next keys
    "datareporting.policy.dataSubmissionEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.proxy.type": 0,
    "toolkit.telemetry.enabled": False,
    "ui.prefersReducedMotion": 1,
    "webgl.force-enabled": True,
}
DOWNLOADS = Path(tempfile.gettempdir(), f"firefox-downloads-{os.getpid()}")
_SCREENSHOT_STYLE = "(style-src-elem)"  # Playwright adds a style for a screenshot, which a page's policy may refuse


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("MDM_REQUIRE_ALL") else pytest.skip)(f"{what} is missing")
    return present


@contextmanager
def display():
    """The environment with an X display, without which Firefox on Linux has no WebGL, even when headless."""
    if sys.platform != "linux" or "DISPLAY" in os.environ:
        yield dict(os.environ)
        return
    command = [require(shutil.which("Xvfb"), "Xvfb"), "-displayfd", "1", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield os.environ | {"DISPLAY": f":{server.stdout.readline().strip()}"}
        finally:
            server.terminate()


@contextmanager
def launched(name):
    require(find_spec("playwright"), "Playwright")
    from playwright.sync_api import sync_playwright

    options = {"executable_path": require(shutil.which(name) or shutil.which(f"{name}-esr"), name)}
    with ExitStack() as stack:
        if name == "firefox":
            options |= {"channel": "moz-firefox", "firefox_user_prefs": FIREFOX_PREFERENCES}
            options["downloads_path"] = DOWNLOADS
            stack.callback(shutil.rmtree, DOWNLOADS, ignore_errors=True)
            options["env"] = stack.enter_context(display())
        else:
            options["args"] = CHROMIUM_OPTIONS
        yield stack.enter_context(getattr(stack.enter_context(sync_playwright()), name).launch(**options))


@contextmanager
def profile(browser, origin, size=(480, 400), **options):
    """A fresh profile whose players start paused. No page of it may raise, log an error or leave `origin`."""
    problems = []

    def watch(page):
        page.on("pageerror", lambda error: _SCREENSHOT_STYLE in error.message or note(error))
        page.on("console", lambda line: line.type == "error" and "Failed to load" not in line.text and note(line.text))
        page.on("request", lambda request: request.url.startswith((origin, "blob:", "data:")) or note(request.url))

    note, viewport = problems.append, dict(zip(("width", "height"), size, strict=True))
    with browser.new_context(viewport=viewport, reduced_motion="reduce", **options) as context:
        context.set_default_timeout(120_000)
        context.on("page", watch)
        yield context
    assert not problems


def picture(page):
    """What is on the player's canvas, as an RGB array."""
    shot = page.screenshot(clip=page.locator("canvas").bounding_box())
    return np.array(Image.open(io.BytesIO(shot)).convert("RGB"), dtype=int)


def coloured(picture, channel):
    """The pixels in which one channel stands well above both others."""
    return picture[..., channel] > np.delete(picture, channel, axis=-1).max(axis=-1) + 40

"""Time the studio from a click to the picture, in Chromium: python benchmarks/studio.py [--pictures docs/media]"""

import io
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tyro
from PIL import Image
from playwright.sync_api import Locator, Page, sync_playwright

OFFLINE = ["--disable-background-networking", "--disable-component-update"]
# Reading a pixel back waits until the picture is really drawn.
TIMED_CLICK = """async button => {
  const stage = document.getElementById("stage"), gl = stage.querySelector("canvas").getContext("webgl2");
  const start = performance.now();
  button.click();
  await new Promise(resolve => new MutationObserver((_, observer) => {
    if (stage.ariaBusy === "false") resolve(observer.disconnect());
  }).observe(stage, { attributes: true }));
  gl.readPixels(0, 0, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(4));
  return performance.now() - start;
}"""


@contextmanager
def open_studio(scale: int, *options: str) -> Iterator[Page]:
    """The page of a fresh studio. Its player is paused, since WebGL without a GPU would take a core from the model."""
    command = [sys.executable, "-m", "mdm_diffusers", "studio", "--port", "0", "--no-browser", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
        try:
            assert server.stdout
            url = next(word for line in server.stdout for word in line.split() if word.startswith("http://"))
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
            page = browser.new_page(
                viewport={"width": 1440, "height": 800}, reduced_motion="reduce", device_scale_factor=scale
            )
            page.goto(url)
            page.fill("#seconds", "6")
            page.click("#generate")
            settle(page)
            await_thumbnails(page)
            yield page
        finally:
            server.terminate()


def settle(page: Page) -> None:
    page.wait_for_selector("body:not([aria-busy=true]) #stage[aria-busy=false]:not(:has([aria-busy=true]))")
    if error := "".join(page.locator("#messages .error").all_text_contents()):
        sys.exit(error)


def await_thumbnails(page: Page) -> None:
    """They are drawn once, on a studio's first start."""
    page.wait_for_function(
        """() => [...document.querySelectorAll("#styles i")].every(
             strip => strip.style.backgroundImage || strip.getBoundingClientRect().top >= innerHeight)""",
        timeout=300_000,
    )


def click(button: Locator) -> float:
    """Milliseconds until the new motion is drawn."""
    settle(button.page)
    time = button.evaluate(TIMED_CLICK)
    settle(button.page)
    return time


def choose(page: Page, mode: str) -> None:
    page.get_by_role("radio", name=mode).check()
    settle(page)


def draw_path(page: Page) -> None:
    box = page.locator("#map").bounding_box()
    assert box
    for across, down in ((0.33, 0.25), (0.15, 0.4)):
        page.mouse.click(box["x"] + across * box["width"], box["y"] + down * box["height"])
    settle(page)


def photograph(page: Page, path: Path, frame: int) -> None:
    page.fill("#scrub", str(frame))
    page.locator("#scrub").blur()
    page.mouse.move(720, 10)
    await_thumbnails(page)
    Image.open(io.BytesIO(page.screenshot())).reduce(2).save(path, optimize=True)


def main(
    repeats: int = 9,
    pictures: Path | None = None,
    style: str = "old",
    character: Path | None = None,
    model: str | None = None,
    styles: Path | None = None,
) -> None:
    """Print the median and the slowest time of a new take of each kind.

    Args:
        repeats: Of each kind.
        pictures: A folder for pictures of the page, such as docs/media. They are drawn at twice the size, which
            spoils the times.
        style: The style to pick.
        character: A rigged file to show the motion on.
        model: As for `mdm studio`.
        styles: As for `mdm studio`.
    """
    times = {}
    options = [f"--{name}={value}" for name, value in (("model", model), ("styles", styles)) if value]
    with open_studio(2 if pictures else 1, *options) as page:

        def measure(kind: str, picture: str = "", frame: int = 0) -> None:
            times[kind] = [click(page.locator("#reroll")) for _ in range(repeats)]
            if pictures and picture:
                page.fill("#seed", "0")
                page.click("#generate")
                settle(page)
                photograph(page, pictures / f"{picture}.png", frame)

        if character:
            page.set_input_files("#character", character)
            settle(page)
        measure("6 s, unstyled")
        times["6 s, picking a style"] = [click(page.locator("#styles").get_by_role("button", name=style, exact=True))]
        measure("6 s, styled", "studio", 45)
        choose(page, "Path")
        draw_path(page)
        measure("A path")
        choose(page, "Edit")
        page.select_option("#keep", "lower_body")
        page.fill("#edit-prompt", "a person waves with both hands")
        page.click("#generate")
        settle(page)
        measure("An edit of it", "studio-edit", 45)
        choose(page, "Loop")
        page.fill("#seconds", "2.4")
        page.click("#generate")
        measure("A loop of 2.4 s")
        choose(page, "Timeline")
        page.locator("#segments [name=seconds]").last.fill("4")
        page.click("#generate")
        measure("A timeline of 8 s")
        if pictures:
            choose(page, "Clip set")
            page.click("#starter")
            page.locator("#clip-list").get_by_role("button", name="kick", exact=True).click()
            page.click("#several")
            settle(page)
            photograph(page, pictures / "studio-set.png", int(page.get_attribute("#scrub", "max") or 0) // 2)
    print("| From the click to the picture | Median | Slowest |\n|---|---|---|")
    for kind, values in times.items():
        print(f"| {kind} | {statistics.median(values):.0f} ms | {max(values):.0f} ms |")


if __name__ == "__main__":
    tyro.cli(main)

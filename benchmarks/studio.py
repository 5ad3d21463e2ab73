"""Time the studio from a click to the picture, in Chromium: python benchmarks/studio.py [--screenshot FILE]"""

import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tyro
from playwright.sync_api import Locator, Page, sync_playwright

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
def open_studio() -> Iterator[Page]:
    """The page of a fresh studio. Its player is paused, since WebGL without a GPU would take a core from the model."""
    command = [sys.executable, "-m", "mdm_diffusers", "studio", "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
        try:
            assert server.stdout
            url = next(word for line in server.stdout for word in line.split() if word.startswith("http://"))
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1440, "height": 800}, reduced_motion="reduce")
            page.goto(url)
            settle(page)
            yield page
        finally:
            server.terminate()


def settle(page: Page) -> None:
    page.wait_for_selector("#stage[aria-busy=false]")
    if error := page.locator("#message").text_content():
        sys.exit(error)


def click(button: Locator) -> float:
    """Milliseconds until the new motion is drawn."""
    time = button.evaluate(TIMED_CLICK)
    settle(button.page)
    return time


def main(
    repeats: int = 9,
    screenshot: Path | None = None,
    prompt: str = "a person walks forward",
    styles: tuple[str, ...] = ("chicken",),
    character: Path | None = None,
    frame: int = 60,
) -> None:
    """Print the median and the slowest time of each action.

    Args:
        repeats: Of each action.
        screenshot: Where to save a picture of the page, such as docs/media/studio.png.
        prompt: The action.
        styles: The styles to blend.
        character: A rigged file to show the motion on.
        frame: The frame in the picture.
    """
    with open_studio() as page:
        page.fill("#prompt", prompt)
        if character:
            page.set_input_files("#character", character)
            settle(page)
        chips = [page.locator("#styles").get_by_role("button", name=name, exact=True) for name in styles]
        reroll = page.locator("#reroll")
        times = {"A new take, unstyled": [click(reroll) for _ in range(repeats)]}
        times["Picking a style"] = [*map(click, chips)]
        times["A new take, styled beside unstyled"] = [click(reroll) for _ in range(repeats)]
        if screenshot:
            page.fill("#seed", "0")
            click(page.locator("#generate"))
            page.fill("#scrub", str(frame))
            page.locator("#scrub").blur()
            page.screenshot(path=screenshot)
    print("Six seconds of motion\n\n| From the click to the picture | Median | Slowest |\n|---|---|---|")
    for action, values in times.items():
        print(f"| {action} | {statistics.median(values):.0f} ms | {max(values):.0f} ms |")


if __name__ == "__main__":
    tyro.cli(main)

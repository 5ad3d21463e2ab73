"""A style's moving thumbnail: a strip of frames, which the page's CSS steps through."""

import contextlib
import hashlib
import io
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import cached_assets_path
from PIL import Image, ImageOps

from mdm_diffusers.files import atomic_path
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.preview.scene import Scene
from mdm_diffusers.studio.calls import stop_if_abandoned
from mdm_diffusers.styles.adapter_file import StyleAdapter

FRAMES, SECONDS = 24, 2.4  # as in studio.css
_SIZE, _MARGIN = 112, 10  # pixels of a frame, and those cut from around it


def recipe_for(key: str, adapter: StyleAdapter) -> dict[str, object]:
    """A looping walk in a style, or else the action that the adapter teaches."""
    shared = {"seconds": str(SECONDS), "seed": "0", "blend": {key: 1}}
    if adapter.action:
        return {"mode": "action", "prompt": adapter.action.phrase, **shared}
    return {"mode": "loop", "prompt": "a person walks forward", **shared}


def draw_strip(motion: Motion) -> bytes:
    scene, strip = Scene(motion, (_SIZE + 2 * _MARGIN,) * 2), Image.new("RGB", (FRAMES * _SIZE, _SIZE))
    for index in range(FRAMES):
        stop_if_abandoned()
        strip.paste(ImageOps.crop(scene.draw(index * len(scene) // FRAMES), _MARGIN), (index * _SIZE, 0))
    strip.save(file := io.BytesIO(), "JPEG", quality=88)
    return file.getvalue()


def kept_on_disk(identity: str, adapter: StyleAdapter, draw: Callable[[], bytes]) -> bytes:
    """The strip of this adapter's weights, drawn once for each `identity`: all else that decides it."""
    installed = Path(__file__).stat().st_mtime_ns  # another release may move or draw differently
    digest = hashlib.sha256(f"{identity} {installed}".encode())
    for factor in (each for pair in adapter.factors.values() for each in pair):
        digest.update(factor.float().numpy(force=True).tobytes())
    name = f"{digest.hexdigest()[:24]}.jpg"
    with contextlib.suppress(OSError):
        return (cached_assets_path("mdm_diffusers", "thumbnails") / name).read_bytes()
    strip = draw()
    with contextlib.suppress(OSError), atomic_path(cached_assets_path("mdm_diffusers", "thumbnails") / name) as draft:
        draft.write_bytes(strip)
    return strip

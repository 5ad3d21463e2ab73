"""One open page: what it can ask for, and the styles, character and training run that are its alone."""

import os
import re
import tempfile
from collections import ChainMap
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from starlette.datastructures import FormData

from mdm_diffusers.formats.character import load_character
from mdm_diffusers.formats.export import export_motion
from mdm_diffusers.formats.load import LOADERS
from mdm_diffusers.formats.targets import CHARACTERS, EXTENSIONS, FPS_RANGE, RIGGED
from mdm_diffusers.motion.motion import FPS
from mdm_diffusers.studio.engine import Engine, Shot
from mdm_diffusers.studio.forms import MAX_FILES, MAX_UPLOAD_BYTES, named_path, number, save_uploads, text
from mdm_diffusers.studio.puppet import Puppet
from mdm_diffusers.studio.training import Training
from mdm_diffusers.training.config import StyleTrainingConfig

FORMATS = tuple(dict.fromkeys(RIGGED + EXTENSIONS))
CLIP_EXTENSIONS = (*LOADERS, ".csv")
MAX_SEED, MAX_STRENGTH, MAX_STEPS, MAX_OWN_STYLES = 2**53 - 1, 2.0, 4000, 32


class Visit:
    """The methods that take a form are the page's requests. They answer with JSON or with a file's bytes."""

    def __init__(self, engine: Engine) -> None:
        self.is_closed = False
        self._engine = engine
        self._styles = ChainMap({}, engine.styles)  # a style of one's own wins over an offered one of its name
        self._generate = lru_cache(8)(engine.generate)
        self._puppet, self._puppet_files = Puppet(), ExitStack()
        self._training: Training | None = None

    def close(self) -> None:
        self.is_closed = True
        self._puppet_files.close()
        self.stop_training(FormData())

    def settings(self) -> dict[str, Any]:
        """What the page builds its controls from."""
        return {
            "styles": list(self._engine.styles),
            "maxSeconds": self._engine.max_frames / FPS,
            "maxStrength": MAX_STRENGTH,
            "steps": StyleTrainingConfig.RECIPES["fast"]["steps"],
            "formats": FORMATS,
            "clipFormats": CLIP_EXTENSIONS,
            "characterFormats": CHARACTERS,
            "maxBytes": MAX_UPLOAD_BYTES,
            "maxFiles": MAX_FILES,
        }

    def set_character(self, form: FormData) -> bytes:
        """Take a character, or the mannequin if no file is sent, and return it as a GLB to draw."""
        with ExitStack() as files, _scratch() as folder:
            paths = save_uploads(form, files.enter_context(_scratch()), CHARACTERS) if "file" in form else []
            puppet = Puppet(load_character(paths[0]) if paths else None)
            puppet.write_glb(path := folder / "puppet.glb")
            self._puppet_files.close()
            self._puppet, self._puppet_files = puppet, files.pop_all()
            return path.read_bytes()

    def preview(self, form: FormData) -> list[dict[str, Any]]:
        """The clip without the styles, and then the one with them if there are any."""
        shot = self._shot(form)
        motions = [*map(self._generate, [shot, shot.unstyled()] if shot.styles else [shot])]
        clips = [self._puppet.clip(motion) for motion in reversed(motions)]
        clips[-1] |= {"warning": warning} if (warning := self._engine.warning(shot)) else {}
        return clips

    def export(self, form: FormData) -> bytes:
        """The motion's file. A format that cannot hold the character gets the mannequin."""
        fps = number(text(form, "fps"), "The frame rate", float(FPS_RANGE[0]), float(FPS_RANGE[1]))
        with _scratch() as folder:
            path, character = named_path(folder, text(form, "name"), FORMATS), self._puppet.character
            if character and path.suffix.lower() not in CHARACTERS[character.path.suffix.lower()]:
                character = None
            motion = self._generate(self._shot(form))
            export_motion(motion, path, fps, character, "in_place" in form, root_motion="root_motion" in form)
            return path.read_bytes()

    def add_style(self, form: FormData) -> str:
        """Take an adapter file, and return its style's name."""
        with _scratch() as folder:
            path = save_uploads(form, folder, [".safetensors"])[0]
            adapter = self._engine.read_style(path)
        name = "_".join(adapter.tokens) or path.stem
        if len({*self._styles.maps[0], name}) > MAX_OWN_STYLES:
            raise ValueError(f"A page holds up to {MAX_OWN_STYLES} styles of your own. Open the studio in a new tab.")
        self._styles[name] = adapter
        return name

    def start_training(self, form: FormData) -> None:
        self.stop_training(form)
        with ExitStack() as files:
            folder = files.enter_context(_scratch())
            clips, output = folder / "clips", folder / "style"
            steps = number(text(form, "steps"), "Steps", 1, MAX_STEPS)
            names, model = (text(form, "name"),), self._engine.model
            config = StyleTrainingConfig(
                data=(clips,), output=output, name=names, model=model, steps=steps, preview=False
            )
            save_uploads(form, clips, CLIP_EXTENSIONS)
            self._training = Training(config, files.pop_all())

    def training_status(self, _: FormData) -> dict[str, Any] | None:
        if not self._training:
            return None
        status = dict(self._training.status)
        return status | {key: self.without_paths(status[key]) for key in ("warning", "error")}

    def trained_style(self, _: FormData) -> bytes:
        if not self._training or not self._training.weights:
            raise ValueError("No style has been trained on this page.")
        return self._training.weights

    def stop_training(self, _: FormData) -> None:
        training, self._training = self._training, None
        if training:
            training.stop()

    def without_paths(self, message: str) -> str:
        """The library's message, with files named as the visitor knows them."""
        roots = [Path(tempfile.gettempdir()), Path(__file__).parents[2], Path(self._engine.model).absolute().parent]
        known = {str(form) for root in roots for form in (root, root.resolve()) if form != form.parent}
        anywhere = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
        return re.sub(rf"(?:{anywhere})(?:[\\/][^\\/\s]+)*{re.escape(os.sep)}", "", message)

    def _shot(self, form: FormData) -> Shot:
        names = [*map(str, form.getlist("style"))]
        if unknown := [name for name in names if name not in self._styles]:
            raise ValueError(f"There is no style named {unknown[0]!r}.")
        strengths = [number(value, "A strength", 0.0, MAX_STRENGTH) for value in form.getlist("strength")]
        seconds = number(text(form, "seconds"), "The length in seconds", 1 / FPS, self._engine.max_frames / FPS)
        return Shot(
            text(form, "prompt"),
            round(seconds * FPS),
            number(text(form, "seed"), "The seed", 0, MAX_SEED),
            tuple(zip(map(self._styles.__getitem__, names), strengths, strict=True)),
        )


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="mdm-studio-") as folder:
        yield Path(folder)

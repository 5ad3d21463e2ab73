"""One open page: what it can ask for, and the styles, character, clip to edit and training run that are its alone."""

import os
import re
import tempfile
from collections import ChainMap
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from threading import Event
from typing import Any

from starlette.datastructures import FormData

from mdm_diffusers.formats.character import load_character
from mdm_diffusers.formats.export import export_clips, export_motion
from mdm_diffusers.formats.load import LOADERS, load_motion
from mdm_diffusers.formats.targets import CHARACTERS, EXTENSIONS, FPS_RANGE, RIGGED, clip_files
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.request.clips import read_manifest
from mdm_diffusers.studio.engine import Engine
from mdm_diffusers.studio.forms import MAX_FILES, MAX_ROWS, MAX_UPLOAD_BYTES, named_path, number, save_uploads, text
from mdm_diffusers.studio.puppet import Puppet
from mdm_diffusers.studio.shots import MAX_SECONDS, MAX_STRENGTH, ShotReader, Style, check_length, styles_of
from mdm_diffusers.studio.training import Training
from mdm_diffusers.training.config import StyleTrainingConfig

FORMATS = tuple(dict.fromkeys(RIGGED + EXTENSIONS))
CLIP_EXTENSIONS = (*LOADERS, ".csv")
MANIFESTS = (".csv", ".json", ".toml")
MAX_STEPS, MAX_OWN_STYLES = 4000, 32


class Visit:
    """The methods that take a form are the page's requests. They answer with JSON or with a file's bytes."""

    def __init__(self, engine: Engine) -> None:
        self.is_closed = False
        self._engine = engine
        self._styles = ChainMap({}, engine.styles)  # a style of one's own wins over an offered one of its name
        self._generate = lru_cache(8)(engine.generate)
        self._puppet, self._puppet_files = Puppet(), ExitStack()
        self._training: Training | None = None
        self._source: Motion | None = None
        self._moved_on = Event()  # from the last preview, whose comparison then only holds up the next

    def close(self) -> None:
        self.is_closed = True
        self._moved_on.set()
        self._puppet_files.close()
        self.stop_training(FormData())

    def settings(self) -> dict[str, Any]:
        """What the page builds its controls from."""
        return {
            "styles": _by_adapter(self._engine.styles),
            "maxSeconds": MAX_SECONDS,
            "maxStrength": MAX_STRENGTH,
            "steps": StyleTrainingConfig.RECIPES["fast"]["steps"],
            "formats": FORMATS,
            "clipFormats": LOADERS,
            "manifestFormats": MANIFESTS,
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

    def set_source(self, form: FormData) -> None:
        """Take the clip to edit."""
        with _scratch() as folder:
            source = load_motion(path := save_uploads(form, folder, LOADERS)[0])
        check_length(len(source.joints), path.name, "Cut it, or use `mdm edit`")
        self._source = source

    def read_manifest(self, form: FormData) -> list[dict[str, object]]:
        """The rows of an uploaded manifest."""
        with _scratch() as folder:
            clips = read_manifest(path := save_uploads(form, folder, MANIFESTS)[0], self._styles, only_loaded=True)
        try:
            if len(clips) > MAX_ROWS:
                raise ValueError(f"The studio takes up to {MAX_ROWS} rows. Split it.")
            return [*map(self._reader(form).row_of, clips)]
        except ValueError as error:
            raise ValueError(f"Cannot use {path.name}. {error}") from None

    def preview(self, form: FormData) -> dict[str, Any]:
        self._moved_on.set()
        self._moved_on, reader = Event(), self._reader(form)
        clip = self._puppet.clip(self._generate(shot := reader.shot()))
        return clip | {"warning": self._engine.warning(shot), "takes": list(reader.takes())}

    def compare(self, form: FormData) -> dict[str, Any] | None:
        """The clip to show beside a preview: its source, or else itself unstyled. The next preview interrupts it."""
        shot = self._reader(form).shot()
        try:
            return self._puppet.clip(shot.source or self._generate(shot.unstyled(self._moved_on)))
        except CancelledError:
            return None

    def export(self, form: FormData) -> bytes:
        """The motion's file, or with `all` the set's. A format that cannot hold the character gets the mannequin."""
        fps = number(text(form, "fps"), "The frame rate", float(FPS_RANGE[0]), float(FPS_RANGE[1]))
        with _scratch() as folder:
            path, character = named_path(folder, text(form, "name"), FORMATS), self._puppet.character
            if character and path.suffix.lower() not in CHARACTERS[character.path.suffix.lower()]:
                character = None
            reader, options = self._reader(form), (path, fps, character, "in_place" in form)
            if "all" in form:
                clip_files(path, ())
                motions = {name: self._generate(shot) for name, shot in reader.takes().items()}
                export_clips(motions, *options, root_motion="root_motion" in form)
            else:
                export_motion(self._generate(reader.shot()), *options, root_motion="root_motion" in form)
            return path.read_bytes()

    def add_style(self, form: FormData) -> list[str]:
        """Take an adapter file, and return its styles' names."""
        with _scratch() as folder:
            path = save_uploads(form, folder, [".safetensors"])[0]
            adapter = self._engine.read_style(path)
        styles = styles_of(adapter, next(iter(adapter.tokens), path.stem))
        if len({*self._styles.maps[0], *styles}) > MAX_OWN_STYLES:
            raise ValueError(f"A page holds up to {MAX_OWN_STYLES} styles of your own. Open the studio in a new tab.")
        self._styles.update(styles)
        return list(styles)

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

    def _reader(self, form: FormData) -> ShotReader:
        return ShotReader(form, self._styles, self._source, self._puppet.character)


def _by_adapter(styles: Mapping[str, Style]) -> list[list[str]]:
    return [[*names] for _, names in groupby(styles, lambda name: styles[name].adapter)]


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="mdm-studio-") as folder:
        yield Path(folder)

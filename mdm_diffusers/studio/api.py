"""What the page can ask for. Each call is whole in itself, so the server can forget everything between two of them."""

import json
import shutil
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from mdm_diffusers.formats.character import Character
from mdm_diffusers.formats.export import export_clips, export_motion
from mdm_diffusers.formats.load import DOCUMENT_READERS, LOADERS
from mdm_diffusers.formats.targets import CHARACTERS, EXTENSIONS, RIGGED, SETS, check_converter, check_output
from mdm_diffusers.motion.fingers import with_hands
from mdm_diffusers.motion.hand_poses import HAND_POSES
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.request.clips import STARTER
from mdm_diffusers.rigs.mapping import find_mapping
from mdm_diffusers.studio import thumbnails
from mdm_diffusers.studio.engine import Engine, PickableStyle, with_tokens
from mdm_diffusers.studio.manifest import clips_of, filled_rows, manifest_text, rows_of, source_ids
from mdm_diffusers.studio.puppet import Puppet
from mdm_diffusers.studio.recipes import Json, RecipeReader, cell
from mdm_diffusers.studio.training import Training
from mdm_diffusers.studio.uploads import MAX_FILE_BYTES, Uploads, path_in
from mdm_diffusers.tables import DOCUMENTS, integer
from mdm_diffusers.training.config import StyleTrainingConfig

FORMATS = tuple(dict.fromkeys(RIGGED + EXTENSIONS))
TABLES = (".csv", ".tsv", *DOCUMENTS)
MAX_TRAINING_FILES, MAX_RUNS_KEPT = 500, 32


class StudioApi:
    """Each public method but `close` takes a call's JSON, and answers with JSON or with a file's bytes."""

    def __init__(self, engine: Engine, uploads: Uploads) -> None:
        self._engine, self._uploads, self._recipes = engine, uploads, RecipeReader(engine, uploads)
        self._puppet = lru_cache(4)(Puppet)
        self._runs: dict[str, Training] = {}
        self._starting = threading.Lock()

    def close(self) -> None:
        for run in reversed([*self._runs.values()]):
            run.stop()

    def settings(self, _: Json) -> Json:
        """What the page builds its controls from."""
        return {
            "styles": _described(self._engine.styles),
            "actions": [{"name": action.name, "group": action.group} for action in self._engine.actions],
            "hands": list(HAND_POSES),
            "accepts": {"character": list(CHARACTERS), "source": LOADERS, "source-files": LOADERS, "manifest": TABLES},
            "lessonFormats": (*LOADERS, *TABLES),
            "clipHolders": list(DOCUMENT_READERS),
            "maxBytes": MAX_FILE_BYTES,
            "maxFiles": MAX_TRAINING_FILES,
        }

    def describe_character(self, call: Json) -> Json:
        """How it stands, its own clips, and what each format can do with it."""
        puppet = self._puppet(character := self._recipes.character(call.get("character")))
        with _scratch() as folder:
            formats = [_abilities(folder / f"motion{extension}", character) for extension in FORMATS]
        own = {"stance": puppet.stance, "clips": puppet.clip_names, "hasFingers": puppet.has_fingers}
        return own | {"formats": [*filter(None, formats)]}

    def character_glb(self, call: Json) -> bytes:
        with _scratch() as folder:
            self._puppet(self._recipes.character(call.get("character"))).write_glb(path := folder / "puppet.glb")
            return path.read_bytes()

    def list_clips(self, call: Json) -> list[str]:
        return self._recipes.clip_names(call["id"])

    def preview(self, call: Json) -> Json:
        """A clip for the stage; when each row of a timeline `starts`; and a set's clip's `name` and `variants`."""
        recipe, puppet = call["recipe"], self._puppet(self._recipes.character(call.get("character")))
        answer = puppet.clip(self._motion(call), call.get("inPlace", False))
        answer["starts"] = self._recipes.row_starts(recipe) if recipe["mode"] == "timeline" else []
        if recipe["mode"] == "set":
            answer["variants"] = [
                {"name": take.name, "seed": str(take.seed)} for take in self._recipes.variants(recipe)
            ]
            answer["name"] = answer["variants"][recipe["variant"]]["name"]
        return answer

    def export(self, call: Json) -> bytes:
        """The file of a motion or of a set; or a ZIP of a set's files, if the format holds only one clip.

        A format that cannot hold the character gets the mannequin.
        """
        character = self._recipes.character(call.get("character"))
        options = {"fps": cell(call, "fps"), "in_place": call["inPlace"], "root_motion": call["rootMotion"]}
        with _scratch() as folder:
            path = path_in(folder, call["fileName"])
            options["character"] = character if _holds(path, character) else None
            if not call["isSet"]:
                return export_motion(self._motion(call), path, name=call.get("clipName"), **options).read_bytes()
            motions = self._recipes.set_motions(call["recipe"], call.get("character"))
            if path.suffix in SETS:
                return export_clips(motions, path, **options).read_bytes()
            files = export_clips(motions, folder / "clips", format=path.suffix, **options)
            return Path(shutil.make_archive(str(files), "zip", files)).read_bytes()

    def thumbnail(self, call: Json) -> bytes:
        """Only those of the offered styles are kept on the disk."""
        style = self._recipes.style(key := call["key"])
        recipe = thumbnails.recipe_for(key, style.adapter)

        def draw() -> bytes:
            return thumbnails.draw_strip(self._recipes.motion(recipe))

        identity = json.dumps([self._engine.fingerprint or self._engine.model, recipe])
        return thumbnails.kept_on_disk(identity, style.adapter, draw) if key in self._engine.styles else draw()

    def read_style(self, call: Json) -> list[Json]:
        return _described(self._recipes.own_styles(call["id"]))

    def read_manifest(self, call: Json) -> list[dict[str, Any]]:
        """The rows of an uploaded manifest, which may name only the page's styles and files; or the starter set's."""
        keys = {style["label"] + ending: style["key"] for style in call["styles"] for ending in ("", ".safetensors")}
        return rows_of(self._uploads.path(call["id"]) if "id" in call else STARTER, keys, source_ids(call))

    def write_manifest(self, call: Json) -> bytes:
        """The CSV from which `mdm clips` makes the same set."""
        clips_of(call["recipe"])
        names: dict[str, str] = {}  # of each adapter
        for each in call["styles"]:
            is_offered = each["key"] in self._engine.styles
            names.setdefault(each["adapter"], each["adapter"] if is_offered else f"{each['label']}.safetensors")
        rows = filled_rows(call["recipe"])
        for row in rows:
            styles = {self._recipes.style(key): strength for key, strength in row["style"].items()}
            row["prompt"] = with_tokens(row["prompt"], styles)
            row["style"] = {names[style.origin]: strength for style, strength in styles.items()}
        needed = [name for row in rows for name in row["style"] if name not in self._engine.bundled]
        if needed := [*dict.fromkeys(needed), *source_ids(call["recipe"])]:
            warnings.warn(f"For `mdm clips`, put these beside the manifest: {', '.join(needed)}.", stacklevel=1)
        return manifest_text(rows).encode("utf-8-sig")  # without the mark, Excel reads it in the system's encoding

    def train(self, call: Json) -> Json:
        """The status of a run, which is started if it is new. Raises `ValueError` once it has failed."""
        with self._starting:
            if call["id"] not in self._runs:
                self._runs[call["id"]] = self._start_training(call)
                for old in [key for key, run in self._runs.items() if run.has_ended][:-MAX_RUNS_KEPT]:
                    del self._runs[old]
            status = dict(self._runs[call["id"]].status)
        if status["stage"] == "failed":
            raise ValueError(status["error"])
        if status["warning"]:
            warnings.warn(status["warning"], stacklevel=1)
        return {key: status[key] for key in ("stage", "step", "steps", "report")}

    def trained_adapter(self, call: Json) -> bytes:
        if not ((run := self._runs.get(call["id"])) and run.weights):
            raise ValueError("The studio no longer has the trained style. Train it again.")
        return run.weights

    def stop_training(self, call: Json) -> None:
        if run := self._runs.pop(call["id"], None):
            run.stop()

    def _start_training(self, call: Json) -> Training:
        with ExitStack() as files:
            folder = files.enter_context(_scratch())
            options = {"name": (call["name"],), "model": self._engine.model, "steps": cell(call, "steps", integer)}
            config = StyleTrainingConfig(
                data=(folder / "clips",), output=folder / "style", action=call["action"], preview=False, **options
            )
            sources = self._uploads.paths(*(file["id"] for file in call["files"]))
            paths = [path_in(folder / "clips", *file["name"].split("/")) for file in call["files"]]
            for source, path in zip(sources, paths, strict=True):
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, path)
            for file, path in zip(call["files"], paths, strict=True):
                if file["clip"]:
                    mapping = replace(find_mapping(path), clip=file["clip"])
                    path.with_suffix(".mapping.toml").write_bytes(mapping.to_toml().encode())
            return Training(config, files.pop_all())

    def _motion(self, call: Json) -> Motion:
        motion = self._recipes.motion(call["recipe"], call.get("character"))
        return with_hands(motion, call["hands"]) if call.get("hands") and call["recipe"]["mode"] != "set" else motion


def _described(styles: Mapping[str, PickableStyle]) -> list[Json]:
    return [
        {"key": key, "label": style.label, "adapter": style.origin}
        | ({"action": style.adapter.action.phrase} if style.adapter.action else {})
        for key, style in styles.items()
    ]


def _holds(path: Path, character: Character | None) -> bool:
    return character is None or path.suffix in CHARACTERS[character.path.suffix.lower()]


def _abilities(path: Path, character: Character | None) -> Json | None:
    """What export would accept for a file of this kind, found by asking its own checks."""
    if not _works(check_converter, path):
        return {"extension": path.suffix, "problem": f"needs {'Blender' if path.suffix == '.fbx' else 'ffmpeg'}"}
    performer = character if _holds(path, character) else None
    if not _works(check_output, path, character=performer):
        return None
    has_root = not performer or bool(performer.figure.roots)
    return {
        "extension": path.suffix,
        "holdsSet": path.suffix in SETS,
        "holdsCharacter": performer is character,
        "takesRootMotion": has_root and _works(check_output, path, character=performer, root_motion=True),
    }


def _works(check: Callable[..., object], *arguments: Any, **options: Any) -> bool:
    try:
        check(*arguments, **options)
    except ValueError:
        return False
    return True


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="mdm-studio-") as folder:
        yield Path(folder)

"""From the page's recipes to requests and their motions. `page/recipe.js` says what a recipe holds."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

from mdm_diffusers.formats.character import Character, load_character
from mdm_diffusers.formats.gltf_reader import moving_clips, read_armature
from mdm_diffusers.formats.load import DOCUMENT_READERS, load_motion, opening
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.waypoints import Waypoint
from mdm_diffusers.pipeline.clip_set import generate_clips
from mdm_diffusers.pipeline.performer import generate_for
from mdm_diffusers.request import Request, Segment, constraints_of
from mdm_diffusers.request.clips import Clip, source_file
from mdm_diffusers.request.values import frames_in
from mdm_diffusers.studio.calls import cached, stop_if_abandoned
from mdm_diffusers.studio.engine import Engine, PickableStyle, styles_in, with_tokens
from mdm_diffusers.studio.manifest import blend_of, clips_of, source_ids, takes_by_row
from mdm_diffusers.studio.uploads import Uploads
from mdm_diffusers.tables import integer, signed_number

Json = Mapping[str, Any]


class RecipeReader:
    """Makes the motions of recipes, and keeps the last ones, with the characters and styles that they used."""

    def __init__(self, engine: Engine, uploads: Uploads) -> None:
        self._engine, self._uploads = engine, uploads
        self._motion = cached(64, self._make)
        self._character = cached(4, load_character)
        self._clip = cached(32, lambda path, clip, fps: load_motion(path, clip=clip, fps=fps))
        self.own_styles = cached(64, self._read_styles)

    def character(self, file_id: str | None) -> Character | None:
        return self._character(self._uploads.path(file_id)) if file_id else None

    def style(self, key: str) -> PickableStyle:
        origin = key.partition("/")[0]
        styles = self._engine.styles if key in self._engine.styles or len(origin) != 32 else self.own_styles(origin)
        if key not in styles:
            raise ValueError(f"This studio has no style named {key!r}. Pick another.")
        return styles[key]

    def motion(self, recipe: Json, character: str | None = None) -> Motion:
        """Of a set, the clip that is on the stage."""
        return self._motion(json.dumps(recipe), character)

    def row_starts(self, recipe: Json) -> list[float]:
        """The second at which each row of a timeline starts."""
        request = self._request(recipe, None)
        with self._engine.turn() as pipe:
            return [frames / FPS for frames in accumulate(pipe.segment_frames(request)[:-1], initial=0)]

    def clip_names(self, file_id: str) -> list[str]:
        """The clips to choose from in a file of a kind that may hold several."""
        path = self._uploads.path(file_id)
        with opening(path, None, None):
            read = DOCUMENT_READERS.get(path.suffix.lower())
            return moving_clips(read_armature(read(path))) if read else []

    def variants(self, recipe: Json) -> list[Clip]:
        """The takes of the set's row that is on the stage."""
        return takes_by_row(clips_of(recipe))[recipe["row"]]

    def set_motions(self, recipe: Json, character: str | None, only: list[str] | None = None) -> dict[str, Motion]:
        clips, performer = [], self.character(character)
        for clip in clips_of(recipe):
            file = source_file(clip.source)
            source = self._clip(self._uploads.path(source_ids(recipe)[file[0]]), file[1], None) if file else clip.source
            clips.append(replace(clip, source=source, **self._styled(clip.prompt, clip.style or {})))
        with self._engine.turn() as pipe:
            return generate_clips(pipe, clips, performer, only=only, callback_on_step_end=stop_if_abandoned)

    def _make(self, text: str, character: str | None) -> Motion:
        if (recipe := json.loads(text))["mode"] == "file":
            return self._source(recipe, character)
        if recipe["mode"] == "set":
            name = self.variants(recipe)[recipe["variant"]].name
            return self.set_motions(recipe, character, [name])[name]
        request, performer = self._request(recipe, character), self.character(character)
        with self._engine.turn() as pipe:
            return generate_for(performer, pipe, request, callback_on_step_end=stop_if_abandoned)

    def _request(self, recipe: Json, character: str | None) -> Request:
        mode, asked = recipe["mode"], {"speed": cell(recipe, "speed")}
        rows = recipe.get("segments", [{"prompt": recipe.get("editPrompt"), **recipe}])
        if not rows:
            raise ValueError("The timeline is empty. Add a row.")
        if mode == "path":
            if not recipe["waypoints"]:
                raise ValueError("The path is empty. Add a waypoint.")
            asked["path"] = [
                Waypoint(cell(row, "x") or 0, cell(row, "z") or 0, cell(row, "time"), cell(row, "facing"))
                for row in recipe["waypoints"]
            ]
        if mode == "edit":
            asked["source"], keep = self._source(recipe, character), recipe["keep"]
            asked |= {"keyframes": recipe["keyframes"]} if keep == "keyframes" else {"keep": keep or None}
        segments = [
            Segment(num_frames=frames_in(cell(row, "seconds")), **self._styled(row["prompt"], blend_of(row, recipe)))
            for row in rows
        ]
        tempo, seed = cell(recipe, "tempo"), cell(recipe, "seed", integer) or 0
        return Request(segments, constraints_of(**asked), mode == "loop", 1 if tempo is None else tempo, seed)

    def _source(self, recipe: Json, character: str | None) -> Motion:
        if not (source := recipe["source"]):
            raise ValueError("There is no clip to edit. Drop one, or come here from a tab that has a motion.")
        if "recipe" in source:
            return self.motion(source["recipe"], character)
        return self._clip(self._uploads.path(source["id"]), recipe["sourceClip"] or None, FPS)

    def _styled(self, prompt: str, blend: Mapping[str, float]) -> dict[str, Any]:
        """The `prompt` and `style` of a segment or a clip."""
        styles = [(self.style(key), strength) for key, strength in blend.items()]
        prompt = with_tokens(prompt, [style for style, _ in styles])
        return {"prompt": prompt, "style": {style.adapter: strength for style, strength in styles}}

    def _read_styles(self, file_id: str) -> dict[str, PickableStyle]:
        adapter = self._engine.read_adapter(path := self._uploads.path(file_id))
        return styles_in(adapter, file_id, next(iter(adapter.names), path.stem))


def cell(fields: Json, name: str, parse: Callable[[Any], Any] = signed_number) -> Any:
    """The number that was typed in a field, if any."""
    try:
        return parse(fields[name]) if fields.get(name, "").strip() else None
    except ValueError as error:
        raise ValueError(f"In the field {name}: {str(error).rstrip('.')}.") from None

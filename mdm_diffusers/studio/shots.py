"""From the page's fields to what the pipeline is asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from threading import Event

from starlette.datastructures import FormData

from mdm_diffusers.formats.character import Character
from mdm_diffusers.limits import MAX_SPEED
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.waypoints import Route, Waypoint
from mdm_diffusers.request.clips import Clip, takes_of
from mdm_diffusers.request.values import style_and_strength
from mdm_diffusers.studio.forms import MAX_ROWS, number, optional_number, rows, text
from mdm_diffusers.styles.adapter_file import StyleAdapter
from mdm_diffusers.styles.prompts import keep_tokens, token_of, tokens_in, with_styles

MAX_SECONDS, MAX_SET_SECONDS = 120, 600
MAX_SEED, MAX_STRENGTH, MAX_METRES = 2**53 - 1, 2.0, 1000.0
PICKED = "*"  # in a row, the styles that are picked on the page
_CLIP_COLUMNS = [f"clip_{column.name}" for column in fields(Clip)[:8]]


@dataclass(frozen=True)
class Style:
    """Something to pick: an adapter, and one of its tokens if it has several."""

    adapter: StyleAdapter
    token: str | None = None


def styles_of(adapter: StyleAdapter, name: str, prefix: str = "") -> dict[str, Style]:
    """An adapter's one style under `name`, or its several under their own names."""
    if len(adapter.tokens) < 2:
        return {name: Style(adapter)}
    return {prefix + style: Style(adapter, token_of(style)) for style in adapter.tokens}


@dataclass(frozen=True)
class Part:
    """A stretch of a shot. Adapters compare by identity, so two of the same name are never confused."""

    prompt: str
    num_frames: int
    styles: tuple[tuple[StyleAdapter, float], ...] = ()

    @classmethod
    def of(cls, prompt: str, num_frames: int, blend: Sequence[tuple[Style, float]]) -> "Part":
        if tokens := [style.token for style, _ in blend if style.token]:
            prompt = with_styles(prompt, [[token] for token in dict.fromkeys([*tokens_in(prompt), *tokens])])
        return cls(prompt, num_frames, tuple({style.adapter: strength for style, strength in blend}.items()))


@dataclass(frozen=True)
class Shot:
    """All that decides a motion. Setting `unwanted` interrupts its making."""

    parts: tuple[Part, ...]
    seed: int
    path: tuple[Waypoint, ...] | None = None
    loop: bool = False
    speed: float | None = None
    character: Character | None = None  # in whose world the speed holds
    source: Motion | None = None
    keep: str | None = None
    keyframes: tuple[int, ...] | None = None
    unwanted: Event = field(default_factory=Event, compare=False)

    def unstyled(self, unwanted: Event) -> "Shot":
        parts = tuple(Part(keep_tokens(part.prompt, ()), part.num_frames) for part in self.parts)
        return replace(self, parts=parts, unwanted=unwanted)


class ShotReader:
    """Reads a form, given the styles, the clip to edit and the character that its page has."""

    def __init__(
        self, form: FormData, styles: Mapping[str, Style], source: Motion | None, character: Character | None
    ) -> None:
        self._form, self._styles, self._source, self._character = form, styles, source, character
        self._picked = [self._style(*row) for row in rows(form, "styles", "style", "strength")]

    def shot(self) -> Shot:
        """The motion for the stage: of a clip set, the one that the field `take` names, or else the first."""
        form, mode, source = self._form, text(self._form, "mode"), self._source
        if takes := self.takes():
            return takes.get(text(form, "take")) or next(iter(takes.values()))
        seed = number(text(form, "seed"), "The seed", 0, MAX_SEED)
        if mode == "timeline":
            if not (table := rows(form, "rows", "row_prompt", "row_seconds", "row_style")):
                raise ValueError("The timeline is empty. Add a row.")
            parts = tuple(Part.of(prompt, _frames(seconds), self._blend(style)) for prompt, seconds, style in table)
            check_length(sum(part.num_frames for part in parts), "The timeline", "Shorten its rows")
            return Shot(parts, seed)
        if mode == "edit":
            if source is None:
                raise ValueError("There is no clip to edit. Drop one, or take the motion on the stage.")
            parts, keep = self._whole(len(source.joints)), text(form, "keep")
            if keep == "keyframes":
                return Shot(parts, seed, source=source, keyframes=self._keyframes(len(source.joints)))
            return Shot(parts, seed, source=source, keep=keep or None)
        if mode == "path":
            path = tuple(_waypoint(*row) for row in rows(form, "waypoints", *Waypoint._fields))
            if len(path) < 2:
                raise ValueError("The path has only its start. Click the map to add a waypoint.")
            check_length(frames := Route(path).natural_frames, "The path", "Shorten it, or give it earlier times")
            return Shot(self._whole(frames), seed, path=path)
        return self._paced(
            self._whole(_frames(text(form, "seconds"))), seed, mode == "loop", _speed(text(form, "speed"))
        )

    def takes(self) -> dict[str, Shot]:
        """Each variant of each clip, by name, if the form is a clip set."""
        if text(self._form, "mode") != "set":
            return {}
        takes = takes_of(_clip(*row) for row in rows(self._form, "clips", *_CLIP_COLUMNS))
        if not 1 <= len(takes) <= MAX_ROWS or sum(take.seconds for take in takes) > MAX_SET_SECONDS:
            raise ValueError(f"Give the set 1 to {MAX_ROWS} clips, variants included, of {MAX_SET_SECONDS} s in all.")
        return {take.name: self._take(take) for take in takes}

    def row_of(self, clip: Clip) -> dict[str, object]:
        """A manifest's clip as the fields of a row. It may name only the page's styles: no path, and no Hub id."""
        styles = clip.style if isinstance(clip.style, Mapping) else {}
        style = " + ".join(f"{name}:{strength:g}".removesuffix(":1") for name, strength in styles.items()) or PICKED
        self._blend(style)
        seed = None if clip.seed is None else str(clip.seed)  # JavaScript's numbers would round a large one
        cells = vars(clip) | {"style": style, "seed": seed, "seconds": clip.seconds or 3, "loop": "yes" * clip.loop}
        return dict(zip(_CLIP_COLUMNS, cells.values(), strict=False))

    def _take(self, take: Clip) -> Shot:
        part = Part.of(take.prompt, round(take.seconds * FPS), self._blend(str(take.style)))
        return self._paced((part,), take.seed or 0, take.loop, take.speed)

    def _paced(self, parts: tuple[Part], seed: int, loop: bool, speed: float | None) -> Shot:
        return Shot(parts, seed, loop=loop, speed=speed, character=self._character if speed else None)

    def _blend(self, cell: str) -> list[tuple[Style, float]]:
        """A row's styles, as in "old + drunk:0.5"."""
        if cell == PICKED:
            return self._picked
        return [self._style(*style_and_strength(each)) for each in cell.split(" + ") if each]

    def _style(self, name: str, strength: object) -> tuple[Style, float]:
        if name not in self._styles:
            raise ValueError(f"There is no style named {name!r}.")
        return self._styles[name], number(strength, "A strength", 0.0, MAX_STRENGTH)

    def _whole(self, frames: int) -> tuple[Part]:
        return (Part.of(text(self._form, "prompt"), frames, self._picked),)

    def _keyframes(self, frames: int) -> tuple[int, ...]:
        if not (table := rows(self._form, "keyframes", "keyframe")):
            raise ValueError("No pose is kept. Move the playhead to one, and add it.")
        return tuple(number(frame, "A keyframe", 0, frames - 1) for (frame,) in table)


def check_length(frames: int, subject: str, cure: str) -> None:
    if frames > MAX_SECONDS * FPS + 1:  # a path has a frame at both ends
        raise ValueError(f"{subject} lasts {frames / FPS:.1f} s, and the studio takes up to {MAX_SECONDS} s. {cure}.")


def _frames(seconds: str) -> int:
    return round(number(seconds, "The length in seconds", 1 / FPS, MAX_SECONDS) * FPS)


def _speed(speed: str) -> float | None:
    return optional_number(speed, "The speed in m/s", 0.0, MAX_SPEED)


def _clip(name: str, prompt: str, style: str, seed: str, seconds: str, loop: str, speed: str, variants: str) -> Clip:
    try:
        own_seed, count = optional_number(seed, "The seed", 0, 2**63 - 1), number(variants, "Variants", 1, MAX_ROWS)
        return Clip(name, prompt, style, own_seed, _frames(seconds) / FPS, bool(loop), _speed(speed), count)
    except ValueError as error:
        raise ValueError(f"In the clip {name!r}: {error}") from None


def _waypoint(x: str, z: str, time: str, facing: str) -> Waypoint:
    return Waypoint(
        number(x, "A waypoint's x", -MAX_METRES, MAX_METRES),
        number(z, "A waypoint's z", -MAX_METRES, MAX_METRES),
        optional_number(time, "A waypoint's time", 0.0, MAX_SECONDS),
        optional_number(facing, "A waypoint's facing", -360.0, 360.0),
    )

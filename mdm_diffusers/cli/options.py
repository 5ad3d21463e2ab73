"""The options that commands share: what to read, how to generate, and what to write."""

import secrets
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import tyro

from mdm_diffusers.bundled import locate
from mdm_diffusers.formats.targets import check_converter, check_output, clip_files
from mdm_diffusers.motion.hand_poses import read_hands
from mdm_diffusers.request import Request, Segment
from mdm_diffusers.request.values import strengths_of

if TYPE_CHECKING:
    from mdm_diffusers.formats.character import Character
    from mdm_diffusers.motion.motion import Motion
    from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline

Group = TypeVar("Group")
Options = Annotated[Group, tyro.conf.arg(name="")]  # a group's options, with no prefix


@dataclass(frozen=True)
class Target:
    """The file to write.

    Attributes:
        output: The file to write: .glb, .fbx, .html or .png; for one motion also .bvh, .vrma, .mp4, .gif or .npy.
        character: Your own rigged .glb, .gltf, .vrm or .fbx, or a .bvh skeleton, to perform the motion.
        fps: The file's frame rate. By default that of the file that is converted, or 20.
        in_place: Remove the travel over the floor, and print its speed.
        root_motion: Put the travel and the turn on a root bone on the floor.
        vertical: Root motion in which climbing is travel too, as on a ladder.
        hands: relaxed, fist, grip, open or point: for both hands, as open,grip (left, right), or as right:grip.
        t_pose: Also write the T-pose, for setting up retargeting: as a BVH's first frame, or as a clip.
        overwrite_character: Allow the output to be the character's own file.
        overwrite: Replace a file from another program, or one with a character or clips that the new one lacks.
    """

    output: Annotated[Path, tyro.conf.arg(aliases=["-o"])]
    character: Path | None = None
    fps: float | None = None
    in_place: bool = False
    root_motion: bool = False
    vertical: bool = False
    hands: str | None = None
    t_pose: bool = False
    overwrite_character: bool = False
    overwrite: bool = False

    def check(self, clips: Collection[str] | None = None) -> None:
        """Raise what writing `clips` would. Recognising a character imports torch, so call it after other checks."""
        if self.hands is not None:
            read_hands(self.hands)
        options = (self.fps, self.character, self.root_motion or self.vertical, self.overwrite_character)
        for file, names in self._files(clips).items():
            check_output(file, *options, overwrite=self.overwrite, clips=names, t_pose=self.t_pose)
        if self.performer and (self.root_motion or self.vertical):
            self.performer.figure.root()

    def _files(self, clips: Collection[str] | None) -> Mapping[Path, Collection[str] | None]:
        return {self.output: clips}

    @cached_property
    def performer(self) -> "Character | None":
        if self.character is None:
            return None
        from mdm_diffusers.formats.character import load_character

        return load_character(self.character)

    def arguments(self) -> dict[str, Any]:
        """For `export_motion` and `export_clips`."""
        same = {name: getattr(self, name) for name in ("fps", "in_place", "hands", "t_pose", "overwrite_character")}
        same |= {"overwrite": self.overwrite, "root_motion": "vertical" if self.vertical else self.root_motion}
        return {"path": self.output, "character": self.performer, **same}

    def speed_note(self, speed: float | None) -> list[str]:
        unit = "units" if self.performer and not self.performer.armature else "m"
        return [] if speed is None else [f"speed {speed:.2f} {unit}/s"]


@dataclass(frozen=True)
class SetTarget(Target):
    """The file or folder to write.

    Attributes:
        format: If the output is a folder, the extension of each clip's file: glb by default, or bvh, fbx and so on.
    """

    format: str | None = None

    def _files(self, clips: Collection[str] | None) -> Mapping[Path, Collection[str] | None]:
        return clip_files(self.output, clips or (), self.character, self.format)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"format": self.format}


@dataclass(frozen=True)
class Destination(Target):
    """The file to write.

    Attributes:
        name: The new clip's name in a .glb or .fbx; by default the file's.
    """

    name: str | None = None

    def check(self, clips: Collection[str] | None = None) -> None:
        super().check(clips or [self.name or self.output.stem])

    def write(self, motion: "Motion", *notes: str) -> None:
        """Export the motion, and say so on stderr with the `notes`."""
        from mdm_diffusers.formats.export import export_motion

        path = export_motion(motion, name=self.name, **self.arguments())
        notes = (*([f"clip {path.clip}"] if path.clip and self.character else []), *self.speed_note(path.speed), *notes)
        print(f"Wrote {path}" + (f" ({', '.join(notes)})" if notes else ""), file=sys.stderr)


@dataclass(frozen=True)
class Source:
    """The motion to read.

    Attributes:
        source: The motion: .bvh, .glb, .gltf, .vrm, .vrma, .fbx, .npy or .npz.
        clip: Which clip to read, if the source has several.
        mapping: A mapping file that overrides what is recognised in the source.
    """

    source: tyro.conf.Positional[Path]
    clip: str | None = None
    mapping: Path | None = None

    def check(self, target: Target) -> None:
        """Raise if a file is missing, or if the source would be replaced."""
        if missing := [path for path in (self.source, self.mapping) if path and not path.is_file()]:
            raise FileNotFoundError(f"There is no file {missing[0]}.")
        if target.output.exists() and target.output.samefile(self.source) and target.character != self.source:
            raise ValueError(f"{self.source} would be replaced by what is made from it. Choose another output.")
        check_converter(self.source)

    def load(self, fps: float | None = 20) -> "Motion":
        from mdm_diffusers.formats.load import load_motion

        return load_motion(self.source, clip=self.clip, mapping=self.mapping, fps=fps)


@dataclass(frozen=True)
class Model:
    """How to generate.

    Attributes:
        style: A bundled style, a folder or a Hub id, with an optional strength as in drunk:0.5. Repeat it to mix.
            In a table, it serves the rows that have none.
        model: The base model: a bundled name, a folder or a Hub id. By default, the one that the styles are for.
        steps: Denoising steps; by default the model's own number.
        guidance: How strongly the prompt is followed; by default the model's own scale.
    """

    style: tyro.conf.UseAppendAction[tuple[str, ...]] = ()
    model: str | None = None
    steps: int | None = None
    guidance: float | None = None

    @property
    def strengths(self) -> dict[Any, float]:
        return strengths_of(self.style)

    def check(self) -> None:
        for source in self.strengths:
            locate(source, "adapters")
        if self.model is not None:
            locate(self.model, "pipelines")
        if self.steps is not None and self.steps < 1:
            raise ValueError(f"--steps must be at least 1, not {self.steps}.")

    def load(self, other_styles: Iterable[Any] = ()) -> "StylizedMotionPipeline":
        """The pipeline on the best device, with the styles active. `other_styles` are those of a table's rows."""
        from accelerate import PartialState

        from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline
        from mdm_diffusers.styles.adapter_source import base_for

        model = self.model or base_for({**self.strengths, **{s: 1 for row in other_styles for s in strengths_of(row)}})
        pipe = StylizedMotionPipeline.from_pretrained(model).to(PartialState().device)
        pipe.set_progress_bar_config(disable=None, delay=1)
        weights = {}
        for source, strength in self.strengths.items():
            pipe.load_lora_weights(source)
            weights[pipe.get_active_adapters()[0]] = strength
        pipe.set_adapters(list(weights), list(weights.values()))
        return pipe

    def arguments(self) -> dict[str, Any]:
        """For a call of the pipeline."""
        return {"num_inference_steps": self.steps, "guidance_scale": self.guidance}


@dataclass(frozen=True)
class Sampling(Model):
    """How to generate.

    Attributes:
        seed: Repeats a motion. By default one is drawn, and printed.
        tempo: Multiplies the pace: 0.5 is half as fast. A length that is given stays as it is.
        negative_prompt: What to steer away from.
    """

    seed: int | None = None
    tempo: float = 1.0
    negative_prompt: str | None = None

    @cached_property
    def chosen_seed(self) -> int:
        return secrets.randbelow(10**6) if self.seed is None else self.seed

    def check(self) -> None:
        super().check()
        self.applied_to(Request([Segment("any prompt")]))

    def applied_to(self, request: Request) -> Request:
        """The request with these options. A seed of its own stays."""
        seed = self.chosen_seed if request.seed is None else request.seed
        return replace(request, seed=seed, tempo=self.tempo, negative_prompt=self.negative_prompt)

"""Reading a folder of clips into features and captions."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from tqdm.auto import tqdm

from mdm_diffusers.formats.arrays import stored_features
from mdm_diffusers.formats.gltf_reader import clip_names
from mdm_diffusers.formats.load import DOCUMENT_READERS, LOADERS, load_motion, opening
from mdm_diffusers.motion.features import features_to_joints, joints_to_features
from mdm_diffusers.motion.kinematics import bone_directions, posed
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.skeleton import PELVIS
from mdm_diffusers.training.layouts import ListedClip, list_entries
from mdm_diffusers.training.wording import mirror_caption

MIN_FRAMES = 12


@dataclass(frozen=True)
class Span:
    """Frames of a take, and their captions if it has any. `is_cut` says that the data set chose where it lies."""

    start: int
    stop: int
    captions: tuple[str, ...]
    is_cut: bool


@dataclass(frozen=True)
class Take:
    """One clip of a motion file: its features (frames, 263), the stretches to learn from, and its motion."""

    path: Path
    features: Tensor
    spans: tuple[Span, ...]
    motion: Motion

    def encoded(self, encode: Callable[[Motion], Tensor]) -> "Take":
        """The take with its features in another representation than HumanML3D's."""
        return replace(self, features=encode(self.motion))

    def mirrored(self) -> "Take":
        """The take's mirror image, with left and right swapped in its captions."""
        motion = _mirrored(self.motion)
        spans = tuple(replace(span, captions=tuple(map(mirror_caption, span.captions))) for span in self.spans)
        return Take(self.path, take_features(motion), spans, motion)


def take_features(motion: Motion) -> Tensor:
    """Features for each frame of a take, to be cut anywhere."""
    features = joints_to_features(motion.joints, keep_floor=True)
    # The first frame's facing is not smoothed, which shows as a sudden turn; the last has no features.
    return features[torch.arange(len(motion.joints)).clamp(1, len(features) - 1)]


def mirror_features(features: Tensor) -> Tensor:
    return take_features(_mirrored(Motion(features_to_joints(features))))


def _mirrored(motion: Motion) -> Motion:
    """The skeleton's legs differ in length. Left to the features, swapping them would pass for a taller person's."""
    motion = motion.mirrored()
    return replace(motion, joints=posed(motion.joints[:, PELVIS], bone_directions(motion.joints)))


def read_takes(
    folder: Path, split: str = "train", style: str | None = None, lenient: bool = False, clips: Sequence[str] = ()
) -> list[Take]:
    """Every take of a folder, in any layout of `layouts`. One `ValueError` lists all that is wrong with them.

    Args:
        style: Which one to read from a data set of many.
        lenient: Leave out stretches that are too short, and up to one bad file in a hundred, instead of refusing them;
            large data sets have a few.
        clips: The names of the clips to read from each glTF or FBX file.
    """
    problems: list[str] = []
    by_file = defaultdict(list)
    for entry in list_entries(folder, split, style, problems):
        by_file[entry.path].append(entry)
    takes = []
    for path, entries in tqdm(by_file.items(), "Reading clips", disable=None, delay=1):
        try:
            if clips:
                takes += [_as_take(load_motion(path, clip=name), path, entries, lenient) for name in clips]
            else:
                takes += _read_file(path, entries, lenient)
        except (ValueError, FileNotFoundError) as error:
            problems.append(str(error))
    if problems and lenient and len(problems) <= len(by_file) / 100:
        warnings.warn(f"Left out {len(problems)} bad clip(s) in {folder}. The first: {problems[0]}", stacklevel=2)
    elif problems:
        raise ValueError("\n".join([f"{len(problems)} problem(s) with the clips in {folder}:", *problems]))
    if not (takes := [take for take in takes if take.spans]):
        raise ValueError(f"{folder} holds no {split} clips. Put {' or '.join(LOADERS)} files in it.")
    return takes


def _read_file(path: Path, entries: list[ListedClip], lenient: bool) -> list[Take]:
    """One take; but a glTF or FBX file of which nothing is said may be a character, with any number of clips."""
    try:
        return [_as_take(load_motion(path), path, entries, lenient)]
    except ValueError:
        if entries != [ListedClip(path)] or path.suffix.lower() not in DOCUMENT_READERS:
            raise
        with opening(path, None, None) as mapping:
            names = clip_names(DOCUMENT_READERS[path.suffix.lower()](path))
        if mapping.clip:
            raise
    takes = [_as_take(load_motion(path, clip=name), path, entries, lenient=True) for name in names]
    if count := sum(bool(take.spans) for take in takes):
        warnings.warn(f"Learning from {count} clip(s) in {path}. Choose with --clip, or move it.", stacklevel=2)
    else:
        warnings.warn(f"Left out {path}, which has no clip of {MIN_FRAMES / FPS} s or more.", stacklevel=2)
    return takes


def _as_take(motion: Motion, path: Path, entries: list[ListedClip], lenient: bool) -> Take:
    frames = len(motion.joints)
    captions: dict[tuple[float | None, float | None], list[str]] = defaultdict(list)
    for entry in entries:
        captions[entry.start, entry.end] += [entry.caption] if entry.caption else []
    spans = []
    for (start, end), texts in captions.items():
        first, stop = round((start or 0) * FPS), frames if end is None else min(frames, round(end * FPS))
        is_cut = (start, end) != (None, None)
        if stop - first >= MIN_FRAMES:
            spans.append(Span(first, stop, tuple(texts), is_cut))
            if not lenient and (end or 0) > frames / FPS + 1:
                warnings.warn(f"{path} lasts {frames / FPS:g} s, but its table has it end at {end:g} s.", stacklevel=2)
        elif not lenient:
            stretch = (
                f"its stretch from {start or 0:g} s to {end if end is not None else 'the end'}" if is_cut else "it"
            )
            raise ValueError(
                f"{path} lasts {frames / FPS:g} s, and {stretch} is under {MIN_FRAMES / FPS} s. "
                "Use a longer one; start and end are in seconds."
            )
    features = stored_features(path) if spans else torch.empty(0)
    return Take(path, take_features(motion) if features is None else features, tuple(spans), motion)

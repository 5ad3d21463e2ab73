"""`mdm generate --prompts`: a file for each of any number of prompts, in memory that does not grow with them."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mdm_diffusers.cli.options import Destination, Sampling
from mdm_diffusers.files import as_path, check_file_name
from mdm_diffusers.formats.targets import check_output
from mdm_diffusers.limits import DEFAULT_SECONDS, FPS
from mdm_diffusers.request.clips import Clip
from mdm_diffusers.tables import DOCUMENTS, Parser, integer, is_comment, number, read_lines, read_records, text

_NAME = "{name}"
_HEADER = re.compile(r'(?=.*\b(prompt|text)\b)"?\w+"?( *[,;|] *"?\w+"?)+', re.I)
_BATCH_FRAMES = 4000


def read_prompts(
    path: Path, seconds: float | None, seed: int, loop: bool = False, check: Callable[[Clip], None] | None = None
) -> list[Clip]:
    """One prompt a line, or a table with the columns prompt, name, seconds and seed.

    By default rows are named by their number, from 00001, last `seconds`, and count up from `seed`.
    What `check` raises for a row is reported with its line.
    """
    clips: dict[str, Clip] = {}

    def add(**cells: Any) -> None:
        cells = {"name": f"{len(clips) + 1:05}", "seconds": seconds, "seed": (seed + len(clips)) % 2**63, **cells}
        clip = Clip(**cells, loop=loop)
        check_file_name(clip.name)
        if clips.setdefault(clip.name.casefold(), clip) is not clip:  # some file systems ignore case
            raise ValueError(f"two rows are named {clip.name!r}. Rename one")
        if check:
            check(clip)

    if (lines := _plain_lines(as_path(path))) is None:
        columns: dict[str, Parser] = {"prompt": text, "name": text, "seconds": number, "seed": integer}
        read_records(path, columns, 1, add, {"text": "prompt", "length": "seconds", "duration": "seconds"})
    else:
        for index, line in lines:
            try:
                add(prompt=line)
            except ValueError as error:
                raise ValueError(f"{path}, line {index}: {error}") from None
    if not clips:
        raise ValueError(f"{path} has no prompts. Write one on each line.")
    return list(clips.values())


def _plain_lines(path: Path) -> list[tuple[int, str]] | None:
    """The prompts with their line numbers; or None if the file is a table, by its extension, its tabs or its header."""
    if path.suffix.lower() in (".csv", ".tsv", *DOCUMENTS) or not path.is_file():
        return None
    numbered = enumerate(map(str.strip, read_lines(path)), start=1)
    lines = [(index, line) for index, line in numbered if line and not is_comment(line)]
    if lines and lines[0][1].startswith(("{", "[")):
        raise ValueError(f"{path} looks like JSON. Give it the extension .json, or .jsonl if each line is a row.")
    if lines and lines[0][1].lower() in ("prompt", "text"):
        del lines[0]
    is_table = any("\t" in line or _HEADER.fullmatch(line) for _, line in lines)
    return None if is_table else lines


def generate_all(path: Path, seconds: float | None, loop: bool, destination: Destination, sampling: Sampling) -> None:
    """Each motion is, but for rounding, the one that its prompt, length and seed give alone."""
    pattern = destination.output if destination.output.suffix else destination.output / f"{_NAME}.glb"
    if _NAME not in str(pattern):
        raise ValueError(
            f"With --prompts, the output is a folder, or a pattern such as motions/{_NAME}{pattern.suffix}."
        )

    def output(clip: Clip) -> Path:
        return Path(str(pattern).replace(_NAME, clip.name))

    sampling.check()
    read = partial(read_prompts, path, seconds, sampling.chosen_seed, loop)
    clips = read()
    (destination := replace(destination, output=output(clips[0]))).check()

    from tqdm.auto import tqdm

    from mdm_diffusers.formats.export import export_motion

    pipe, options = sampling.load(), sampling.arguments()

    def check(clip: Clip) -> None:
        pipe.check_prompt(clip.prompt)
        if output(clip).exists():
            check_output(
                output(clip),
                character=destination.character,
                overwrite_character=destination.overwrite_character,
                overwrite=destination.overwrite,
                clips=[destination.name or output(clip).stem],
            )

    read(check)  # again, now that the model can judge: no row may stop the run midway
    export_options = {name: value for name, value in destination.arguments().items() if name != "path"}
    pipe.set_progress_bar_config(disable=True)
    with tqdm(desc="Motions", total=len(clips), disable=None, delay=1) as progress:
        for batch in _batches(clips):
            motions = pipe.generate([sampling.applied_to(clip.request()) for clip in batch], **options).motions
            for clip, motion in zip(batch, motions, strict=True):
                export_motion(motion, output(clip), name=destination.name, **export_options)
            progress.update(len(batch))
    print(f"Wrote {len(clips)} motions to {pattern} (seeds from {sampling.chosen_seed})", file=sys.stderr)


def _batches(clips: Sequence[Clip]) -> Iterator[list[Clip]]:
    """Clips of about one length, since padding costs time and memory."""
    ordered, start = sorted(clips, key=lambda clip: -(clip.seconds or DEFAULT_SECONDS)), 0
    while start < len(ordered):
        size = max(1, int(_BATCH_FRAMES / FPS / (ordered[start].seconds or DEFAULT_SECONDS)))
        yield ordered[start : start + size]
        start += size

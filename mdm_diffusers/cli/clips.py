"""`mdm clips`."""

import sys
from dataclasses import replace
from pathlib import Path

from mdm_diffusers.cli.options import Model, Options, SetTarget
from mdm_diffusers.files import as_path
from mdm_diffusers.formats.targets import clip_files, is_same_file
from mdm_diffusers.request.clips import STARTER, read_manifest, source_file, takes_of


def clips(manifest: Path = Path(STARTER.stem), /, *, target: Options[SetTarget], model: Options[Model]) -> None:
    """Turn a manifest into one character file with all of its named clips, as for a game.

    Args:
        manifest: A CSV, JSON or TOML table with the columns name, prompt, style, seed, seconds, loop, speed, variants,
            start, end, direction, mirror, source, hands, in_place and root_motion. "starter" is the bundled one, for
            a third-person character; `mdm clips -o hero.csv` writes a copy to edit.
    """
    takes, output = takes_of(read_manifest(manifest)), as_path(target.output)
    if output.suffix.lower() == STARTER.suffix and manifest == Path(STARTER.stem):
        if output.exists():
            raise FileExistsError(f"{output} exists. Choose another name for the copy of the starter manifest.")
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(STARTER.read_bytes())
        return print(f"Wrote {output}", file=sys.stderr)
    model.check()
    target.check(names := [take.name for take in takes])
    written = clip_files(output, names, target.character, target.format)
    for source in (Path(file[0]) for take in takes if (file := source_file(take.source))):
        if any(is_same_file(each, source) and not is_same_file(each, target.character) for each in written):
            raise ValueError(f"{source} is a source, and would be replaced. Choose another output.")

    from mdm_diffusers.formats.export import export_clips
    from mdm_diffusers.pipeline.clip_set import generate_clips

    takes = [replace(take, hands=take.hands or target.hands) for take in takes]
    motions = generate_clips(model.load(take.style for take in takes), takes, target.performer, **model.arguments())
    path = export_clips(motions, **{name: value for name, value in target.arguments().items() if name != "hands"})
    print(f"Wrote {path}", file=sys.stderr)
    for take in takes:
        motion, seed = motions[take.name], [f"seed {take.seed}"] * take.is_new
        notes = ", ".join([*["loop"] * bool(motion.cycle), *target.speed_note(path.speeds[take.name]), *seed])
        print(f"  {motion.seconds:5.2f} s  {take.name}" + f" ({notes})" * bool(notes), file=sys.stderr)

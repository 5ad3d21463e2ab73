"""`mdm clips`."""

import sys
from pathlib import Path

from mdm_diffusers.cli.options import Model, Options, SetTarget
from mdm_diffusers.request.clips import read_manifest, takes_of


def clips(manifest: Path, /, target: Options[SetTarget], model: Options[Model]) -> None:
    """Turn a manifest into one character file with all of its named clips, as for a game.

    Args:
        manifest: A CSV, JSON or TOML table with the columns name, prompt, style, seed, seconds, loop, speed, variants.
    """
    takes = takes_of(read_manifest(manifest))
    model.check()
    target.check([take.name for take in takes])

    from mdm_diffusers.formats.export import export_clips
    from mdm_diffusers.pipeline.clip_set import generate_clips

    motions = generate_clips(model.load(take.style for take in takes), takes, target.performer, **model.arguments())
    path = export_clips(motions, **target.arguments())
    print(f"Wrote {path}", file=sys.stderr)
    for take in takes:
        notes = [*["loop"] * take.loop, *target.speed_note(path.speeds[take.name]), f"seed {take.seed}"]
        print(f"  {take.name} ({', '.join(notes)})", file=sys.stderr)

"""Reading the real motion that systems are compared with."""

from collections import defaultdict
from pathlib import Path

from mdm_diffusers.evaluation.moves import MOVES
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.training.bundled_styles import BUNDLED_STYLES, read_style_takes
from mdm_diffusers.training.clips import Span, Take, read_takes
from mdm_diffusers.training.corpus.catalogue import read_rows
from mdm_diffusers.training.corpus.recordings import RowReader
from mdm_diffusers.training.corpus.splits import cmu_groups, cmu_splits
from mdm_diffusers.training.style_data import performed_spans

# The catalogue's actions that show each game move, where they are not just the one of its name.
_ACTIONS = {
    "strafe left": "strafe left|run strafe left", "strafe right": "strafe right|run strafe right",
    "backpedal": "walk backwards|run backwards", "slash": "sword slash", "aim": "aim rifle|aim pistol",
    "shoot": "shoot rifle|shoot pistol", "bow": "aim bow|shoot bow", "spell": "cast spell", "ladder": "climb ladder",
    "door": "open door", "sit": "sit down|sit idle",
}  # fmt: skip
_LONGEST = 120  # frames of a move's clip


def cut(take: Take, span: Span) -> Take:
    """The span as a take of its own."""
    whole = Span(0, span.stop - span.start, span.captions, is_cut=True)
    return Take(take.path, take.features[span.start : span.stop], (whole,), take.motion.cropped(span.start, span.stop))


def style_takes(data: Path) -> dict[str, list[Take]]:
    """What is in character of each bundled style whose clips are in `data`, and of each other folder of its styles."""
    present = [name for name, its in BUNDLED_STYLES.items() if all((data / path).exists() for path in its.clips)]
    takes = {name: read_style_takes(data, name) for name in present}
    for folder in (data / "styles").glob("[!.]*/"):
        if folder.name.lower() not in takes:
            takes[folder.name.lower()] = read_takes(folder)
    return {name: [cut(take, span) for take in takes[name] for span in performed_spans(take)] for name in sorted(takes)}


def cmu_takes(data: Path) -> dict[str, list[Take]]:
    """CMU's takes by split. Copies of a recording share a split, and only one of them is held out for scoring."""
    splits, groups, takes, seen = cmu_splits(data), cmu_groups(data), defaultdict(list), set()
    for take in (take for marked in ("test", "train") for take in read_takes(data / "cmu", marked, lenient=True)):
        split, group = splits[take.path.name], groups.get(take.path.name, take.path.name)
        if split == "train" or group not in seen:
            takes[split].append(take)
        seen.add(group)
    return takes


def move_clips(data: Path, catalogue: Path) -> dict[str, list[Motion]]:
    """The catalogue's clips of each game move, as a base sees them, without those that it rates as merely passable."""
    reader, clips = RowReader(data), defaultdict(list)
    shown_by = {move: set(_ACTIONS.get(move, move).split("|")) for move in MOVES}
    for row in read_rows(catalogue):
        moves = [move for move, names in shown_by.items() if names & set(row.actions)]
        if moves and row.weight >= 0.5 and (data / row.file).is_file():
            motion = reader.motion(row)
            start = max(0, len(motion.joints) - _LONGEST) // 2 if row.play == "long" else 0
            clips[moves[0] if "heavy swing" not in moves else "heavy swing"].append(
                motion.cropped(start, start + _LONGEST)
            )
    return clips

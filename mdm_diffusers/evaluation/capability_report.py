"""A base's capabilities as JSON, Markdown and contact sheets."""

import json
from pathlib import Path

from mdm_diffusers.evaluation.capabilities import Capabilities
from mdm_diffusers.evaluation.protocol import BASE_RESULTS
from mdm_diffusers.evaluation.report import grid
from mdm_diffusers.files import atomic_folder
from mdm_diffusers.formats.render import contact_sheet

# Each figure's heading and format.
_FIGURES = {
    "moves": ("Game moves", ".0%"),
    "everyday": ("Everyday actions", ".0%"),
    "unlisted": ("Actions known from people's captions alone", ".0%"),
    "rifle": ("A rifle is held in two hands", ".0%"),
    "wave": ("A wave over kept legs", ".0%"),
    "strike_speed": ("Peak speed of strikes / real", ".2f"),
    "jerk_ratio": ("Jerk of moves / real", ".2f"),
    "skating_ratio": ("Skating of moves / real", ".2f"),
    "head_ratio": ("Head movement / real", ".2f"),
    "wrist_ratio": ("Wrist movement / real", ".2f"),
    "variety": ("Between takes of a prompt (cm)", ".1f"),
    "nearest": ("To the nearest real clip (cm)", ".1f"),
    "nearest_real": ("From a real clip to the nearest other (cm)", ".1f"),
    "flagged_gibberish": ("Flagged: gibberish", ".0%"),
    "flagged_foreign": ("Flagged: other languages", ".0%"),
    "flagged_unknown": ("Flagged: unknown actions and things", ".0%"),
    "flagged_ordinary": ("Flagged: ordinary prompts", ".1%"),
    "flagged_actions": ("Flagged: the prompts of the action tests", ".1%"),
}
_ROWS_OF_A_SHEET = 8


def write_capabilities(found: Capabilities, output: Path) -> str:
    """Write the files of `BASE_RESULTS` to `output`, and return the Markdown."""
    lines = [
        [title, f"{found.figures[name]:{form}}"] for name, (title, form) in _FIGURES.items() if name in found.figures
    ]
    blocks = [grid(["", "Result"], lines)]
    for name, details in found.details.items():
        title, form = _FIGURES[name]
        blocks.append(f"**{title}:** " + ", ".join(f"{action} {value:{form}}" for action, value in details.items()))
    text, (json_name, markdown_name, sheets_name) = "\n\n".join(blocks) + "\n", BASE_RESULTS
    with atomic_folder(output) as draft:
        whole = {"format": 1, "figures": found.figures, "details": found.details}
        (draft / json_name).write_text(json.dumps(whole, indent=1) + "\n", encoding="utf-8")
        (draft / markdown_name).write_text(text, encoding="utf-8", newline="\n")
        (draft / sheets_name).mkdir()
        for group, samples in found.samples.items():
            firsts = [its[0] for its in samples.values()]  # whatever their verdicts
            rows = [(f"{each.prompt} ({'passed' if each.passed else 'FAILED'})", each.motion) for each in firsts]
            for number, start in enumerate(range(0, len(rows), _ROWS_OF_A_SHEET), 1):
                contact_sheet(rows[start : start + _ROWS_OF_A_SHEET]).save(
                    draft / sheets_name / f"{group}-{number}.png"
                )
    return text

"""The takes from which each bundled style is learned, and their terms. Paths are below the folder of docs/data.md."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from mdm_diffusers.motion.motion import FPS
from mdm_diffusers.training.clips import Span, Take, read_takes

_CMU_CREDIT = (
    "Learned from takes of the CMU Graphics Lab Motion Capture Database (mocap.cs.cmu.edu, created with funding from "
    "NSF EIA-0196217), in Bruce Hahne's BVH conversion. CMU allows any use, also in products, but not resale of the "
    "data itself. The captions are model-labelled."
)
_100STYLE_CREDIT = (
    "Learned from takes of 100STYLE, by Ian Mason, Sebastian Starke and Taku Komura (2022, "
    "doi:10.5281/zenodo.8127870), under CC BY 4.0, retargeted to our skeleton. Credit them when you use this style."
)
_CMU_FOLDERS = """cat childish clumsy cool depressed dinosaur drunk elated elderly gangly_teen graceful happy joyful
lavish limping marching old relaxed rushed sad scared shy sneaky strong strut"""
_100STYLE_FOLDERS = ("Aeroplane", "Angry", "Chicken", "In_The_Dark", "Karate_Chop")


@dataclass(frozen=True)
class StyleSource:
    """`clips` maps each file or folder to the seconds of it that are in character, or to None for all of it."""

    clips: Mapping[str, tuple[float, float] | None]
    license: str = "other"
    credit: str = _CMU_CREDIT


BUNDLED_STYLES = {
    **{name: StyleSource({f"styles/{name}": None}) for name in _CMU_FOLDERS.split()},
    **{
        name.lower(): StyleSource({f"100STYLE/{name.replace('_', '')}": None}, "cc-by-4.0", _100STYLE_CREDIT)
        for name in _100STYLE_FOLDERS
    },
    "gorilla": StyleSource({"cmu/120_02.bvh": (1.8, 11.0)}),
    "mummy": StyleSource({"cmu/91_07.bvh": (3.0, 19.5), "cmu/91_08.bvh": (3.0, 31.0)}),
    "penguin": StyleSource({"cmu/54_11.bvh": (1.0, 26.0)}),
    "robot": StyleSource({"cmu/120_21.bvh": (9.0, 22.0)}),
    "wounded": StyleSource({"cmu/139_22.bvh": (1.5, 22.5), "cmu/139_23.bvh": (2.0, 26.0)}),
    "zombie": StyleSource({"mocap/cmu_extra/104_41.bvh": (2.2, 11.0), "mocap/cmu_extra/104_42.bvh": (2.5, 19.5)}),
}


def read_style_takes(data: Path, name: str) -> list[Take]:
    """The takes of a bundled style. Their spans are the stretches that it learns from."""
    takes = []
    for path, seconds in BUNDLED_STYLES[name].clips.items():
        for take in read_takes(data / path):
            cut = seconds and (Span(round(seconds[0] * FPS), round(seconds[1] * FPS), (), is_cut=True),)
            takes.append(replace(take, spans=cut or take.spans))
    return takes

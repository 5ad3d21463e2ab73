"""Time whole commands, with their peak memory: python benchmarks/commands.py (Linux or macOS)"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from memory import peak_bytes


def measure(label: str, folder: Path, *arguments: str) -> None:
    """Run Python with the arguments, and print a row. The folder starts with no cached prior."""
    environment = os.environ | {"HF_ASSETS_CACHE": str(folder / "cache")}
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{label} failed.")
    print(f"| {label} | {time.perf_counter() - start:.2f} s | {peak_bytes(usage) / 1e9:.2f} GB |", flush=True)


def main() -> None:
    mdm = ("-m", "mdm_diffusers")
    print("| Job | Time | Peak memory |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        measure("`mdm --help`", folder, *mdm, "--help")
        measure("`mdm styles`", folder, *mdm, "styles")
        measure("Importing the pipeline", folder, "-c", "from mdm_diffusers import StylizedMotionPipeline")
        generate = ("generate", "a person walks", "--style", "old", "--seconds", "9.8", "--fps", "60")
        measure("`mdm generate`, styled, to BVH", folder, *mdm, *generate, "-o", "one/0.bvh")
        measure("`mdm train`, one clip, first run", folder, *mdm, "train", "--data=one", "--name=a", "--output=a")
        measure("The same, with the prior cached", folder, *mdm, "train", "--data=one", "--name=b", "--output=b")
        (folder / "many").mkdir()
        for index in range(100):
            shutil.copy(folder / "one/0.bvh", folder / f"many/{index}.bvh")
        measure("The same, on 100 clips", folder, *mdm, "train", "--data=many", "--name=c", "--output=c")


if __name__ == "__main__":
    main()

"""Assemble what mdm-open learns from: python examples/assemble_corpus.py --data data --output runs/corpus.npz"""

from pathlib import Path

import tyro

from mdm_diffusers.cli.main import plain_errors
from mdm_diffusers.training.corpus.assemble import assemble_corpus


def main(data: Path, output: Path, catalogue: Path = Path(__file__).parents[1] / "corpus") -> None:
    corpus = assemble_corpus(data, catalogue)
    corpus.save(output)
    table = corpus.table
    print(f"{len(corpus.actions)} actions, {len(table.features)} frames and {len(table.captions)} captions in {output}")


if __name__ == "__main__":
    with plain_errors():
        tyro.cli(main)

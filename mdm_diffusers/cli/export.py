"""`mdm export`."""

from mdm_diffusers.cli.options import Destination, Options, Source


def export(source: Options[Source], destination: Options[Destination]) -> None:
    """Convert a motion file to another format or character. It keeps its frame rate, length and fingers."""
    source.check(destination)
    destination.check()
    destination.write(source.load(fps=None))

"""`mdm actions`."""

from pathlib import Path

from mdm_diffusers.bundled import DEFAULT_MODEL


def actions(model: str = DEFAULT_MODEL) -> None:
    """List the actions that a base knows, with the length that each takes and other ways to ask for it.

    Args:
        model: The base model: a bundled name, a folder or a Hub id.
    """
    from mdm_diffusers.hub.fetch import fetch
    from mdm_diffusers.pipeline.repertoire import FILE_NAMES, Repertoire

    if not (repertoire := Repertoire.read(Path(fetch(model, "pipelines", list(FILE_NAMES))))):
        raise ValueError(
            f"{model} has no list of its actions. Bases from the `open` recipe have one; see docs/base.md."
        )
    width = max((len(action.name) for action in repertoire.actions), default=0)
    for group in dict.fromkeys(action.group for action in repertoire.actions):
        print(group)
        for action in (each for each in repertoire.actions if each.group == group):
            others = "; ".join([each for each in action.wordings if each != action.name][:2])
            print(f"  {action.name:{width}} {action.seconds:4.1f} s  {others}".rstrip())

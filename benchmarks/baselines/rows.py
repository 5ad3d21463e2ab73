"""The rows of the comparison, and the search for the paper's method's best settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from baselines.adapted import LoraMdm, Ours, Training
from baselines.bench import Method, Plain
from baselines.momo import MoMo
from baselines.smoodi import SMooDi
from mdm_diffusers.evaluation.protocol import Protocol

BASE, OURS, PAPER = "Base", "Ours", "LoRA-MDM"
MOMO, SMOODI = "MoMo (our reimplementation)", "SMooDi (our reimplementation)"
SEARCH = (
    *(Training(prior_weight=each) for each in (0.25, 0.0, 0.05)),
    Training(steps=30),
    Training(learning_rate=3e-3),
    Training(adapt_feed_forward=True),
    Training(prior="real"),
)
_STRENGTHS = (1.0, 1.5, 0.7)


@dataclass(frozen=True)
class Line:
    """A row to measure. Those of a `series` make a curve, and a `brief` one is measured on captions alone."""

    series: str
    method: Method
    detail: str = ""
    brief: bool = False

    def measured_by(self, protocol: Protocol) -> Protocol:
        """Other methods get each action prompt once, as only their mean over the actions is read."""
        if self.brief:
            return replace(protocol, action_repeats=0, walks=0)
        is_own = self.series in (BASE, OURS)
        return protocol if is_own else replace(protocol, action_repeats=min(1, protocol.action_repeats))

    @property
    def name(self) -> str:
        return f"{self.series}, {self.detail}" if self.detail else self.series


def own_lines(adapters: str | Path) -> list[Line]:
    return [Line(BASE, Plain()), Line(OURS, Ours(1.0, adapters)), Line(OURS, Ours(0.5, adapters), "strength 0.5")]


def paper_lines(trainings: Sequence[Training]) -> list[Line]:
    """A curve over strengths for each way of training."""
    return [
        Line(f"{PAPER} ({training})", LoraMdm(strength, training), f"strength {strength:g}", brief=True)
        for strength in _STRENGTHS
        for training in trainings
    ]


def untrained_lines() -> list[Line]:
    return [
        Line(MOMO, MoMo((0.5, 1), (0.1, 0.4), own_prompt=True), brief=True),
        Line("Prompting", Plain(" in {style} style."), brief=True),
        Line(MOMO, MoMo((0.8, 1), own_prompt=True, rotary=True), "weaker", brief=True),
    ]


def smoodi_lines(steps: int) -> list[Line]:
    return [
        Line(SMOODI, SMooDi(steps, 1.5, 1.0, 1.0)),
        Line(SMOODI, SMooDi(steps, 1.5, 0.3, 1.0), "weaker", brief=True),
    ]

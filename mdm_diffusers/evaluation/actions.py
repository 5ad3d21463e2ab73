"""Geometric tests of everyday actions, on joints in the world. They share no rule with the training captions.

Heights are measured against the motion's own stance where that is possible, so that a stooped style can pass.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from mdm_diffusers.evaluation.body import LEFT, RIGHT, Body, longest_run, size, swings
from mdm_diffusers.motion import skeleton as sk

Test = Callable[[Body], bool]


def walks(body: Body, sign: int) -> bool:
    return sign * body.forward > max(1.0, 2 * abs(body.leftward)) and body.top_speed < 2.3


def jumps(body: Body) -> bool:
    return body.clearance.max() > 0.1 and body.pelvis.max() > np.median(body.pelvis) + 0.08


def squats(body: Body) -> bool:
    low = body.pelvis.argmin()
    sinks = body.pelvis[: low + 1].max() - body.pelvis[low] > 0.2
    return bool(sinks and 0.2 < body.pelvis[low] < 0.65 and body.head.min() > 0.5 and body.distance < 1)


def raises(body: Body, side: int) -> bool:
    top = body.hands_up.max(axis=0)
    return top[side] > max(0.15, top[1 - side] + 0.15)


def waves(body: Body, side: int) -> bool:
    up = body.hands_up[:, side] > -0.05
    swing = np.linalg.norm(np.diff(body.hands[:, side, ::2], axis=0), axis=1)[up[1:]].sum()
    return up.sum() > max(10, 2 * (body.hands_up[:, 1 - side] > -0.05).sum()) and swing > 0.4


def kicks(body: Body, side: int) -> bool:
    top = body.ankles.max(axis=0)
    return top[side] > max(0.4, top[1 - side] + 0.1) and body.ankle_speed[:, side].max() > 2.5


def punches(body: Body) -> bool:
    thrust = body.hands_ahead[4:] - body.hands_ahead[:-4]
    return bool(((thrust > 0.2) & (body.hands_ahead[4:] > 0.35) & (body.hands_up[4:] > -0.25)).any())


def blocks(body: Body) -> bool:
    """A bent arm sweeps quickly up or across, more than forwards, to cover the shoulders or the head."""
    out, up, ahead = body.hands_out, body.hands_up, body.hands_ahead
    covers = (ahead > 0.15) & (up > 0) & (out < 0.25) & (np.linalg.norm(body.hands, axis=-1) < 0.46)
    sweep = np.hypot(out[3:] - out[:-3], up[3:] - up[:-3])
    parries = covers[3:] & (sweep > np.maximum(0.15, 1.5 * np.abs(ahead[3:] - ahead[:-3])))
    stays = body.top_speed < 1 and body.pelvis.min() > 0.6 and body.ankles.max() < 0.3
    return parries.any() and stays and up.max() < 0.4


def falls(body: Body) -> bool:
    """The head drops faster than in lying down, and the body then stays on the floor."""
    landed = np.flatnonzero(body.head[:-10] - body.head[10:] > 0.65)
    return len(landed) > 0 and ((body.head < 0.6) & (body.pelvis < 0.45))[landed[0] :].sum() >= 15


def gets_up(body: Body) -> bool:
    """It begins on the floor, or goes there, and ends on its feet."""
    down = (body.pelvis < 0.3) | ((body.head < 0.5) & (body.pelvis < 0.5))
    return down.sum() >= 5 and body.pelvis[-5:].min() > 0.65 and body.head[-5:].min() > 1.05


def _sided(side: int, name: str, circling: str) -> dict[str, Test]:
    sign = 1 - 2 * side
    return {
        f"step {name}": lambda body: sign * body.leftward > max(0.4, 1.5 * abs(body.forward)),
        f"turn {name}": lambda body: sign * body.turn[-1] > 45 and body.forward > 0.7,
        f"circle {circling}": lambda body: sign * body.turn[-1] > 150 and body.forward > 1.5,
        f"raise {name} arm": partial(raises, side=side),
        f"wave {name} hand": partial(waves, side=side),
        f"kick {name} leg": partial(kicks, side=side),
    }


EVERYDAY: dict[str, Test] = {
    "walk forward": partial(walks, sign=1),
    "walk backward": partial(walks, sign=-1),
    "run": lambda body: body.top_speed > 1.9 and body.forward > 3,
    "turn around": lambda body: np.abs(body.turn).max() > 130,
    "jump": jumps,
    "squat": squats,
    "sit down": lambda body: (body.pelvis < 0.68).sum() > 15 and body.pelvis[: body.pelvis.argmin() + 1].max() > 0.75,
    "pick up": lambda body: body.height[:, sk.L_WRIST :].min() < 0.5 and np.ptp(body.head) > 0.25,
    "raise both arms": lambda body: body.hands_up.min(axis=1).max() > 0.15,
    "punch": punches,
    "block": blocks,
    "fall": falls,
    "get up": gets_up,
    "crawl": lambda body: bool(np.median(body.head) < 0.85 and body.distance > 0.5),
    "stand": lambda body: body.top_speed < 0.3 and np.ptp(body.pelvis) < 0.08 and body.ankles.max() < 0.2,
    **_sided(LEFT, "left", "counterclockwise"),
    **_sided(RIGHT, "right", "clockwise"),
}


def hops(body: Body) -> bool:
    """It bounces, again and again, with the same foot held up."""
    one_up = max(longest_run(sign * (body.ankles[:, LEFT] - body.ankles[:, RIGHT]) > 0.05) for sign in (1, -1))
    return one_up >= 25 and swings(body.pelvis, 0.06) >= 5 and body.clearance.max() > 0.04


def circles_arms(body: Body) -> bool:
    """A hand goes round, twice or more, in a circle before or beside the body."""
    around = np.stack([body.hands_ahead, body.hands_up, body.hands_out], axis=-1)
    around -= around.mean(axis=0)
    areas = size(np.cross(around[:-1], around[1:]).sum(axis=0)) / 2
    return bool(areas.max() > 0.5 and body.distance < 1)


def rests_hands_on_hips(body: Body) -> bool:
    near = size(body.wrists - body.joints[:, [sk.L_HIP, sk.R_HIP]]) < 0.33
    return longest_run((near & (size(body.hands) < 0.43) & (body.hands_ahead < 0.14)).all(axis=1)) >= 15


def zigzags(body: Body) -> bool:
    """It gets ahead while it veers to one side, to the other, and back."""
    aside = body.ground @ np.cross([0, 1, 0], body.ground[-1] - body.ground[0]) / max(body.distance, 1e-9)
    return bool(body.distance > 1.5 and swings(aside, 0.2) >= 3)


def climbs_stairs(body: Body) -> bool:
    return longest_run(body.clearance > body.clearance[0] + 0.25) >= 10 and body.forward > 0.6


def swings_golf_club(body: Body) -> bool:
    """The hands stay together, and go from low down to the shoulders' height."""
    height = body.hands_up.mean(axis=1)
    together = np.quantile(body.hands_apart, 0.7) < 0.25
    return bool(
        together and height.min() < -0.35 and height.max() > -0.1 and body.hand_speed.max() > 2 and body.distance < 1
    )


def dribbles(body: Body) -> bool:
    """One hand pumps up and down before the waist, more than the other."""
    pumps = [swings(body.wrists[:, side, 1] - body.pelvis, 0.08) for side in (LEFT, RIGHT)]
    side = int(np.argmax(pumps))
    before = np.median(body.hands_ahead[:, side]) > 0.08 and np.median(body.hands_up[:, side]) < -0.15
    return before and pumps[side] >= max(4, body.seconds, 1.6 * pumps[1 - side])


def flaps_arms(body: Body) -> bool:
    """Both elbows beat up and down together, out at the sides."""
    elbows = body.joints[:, [sk.L_ELBOW, sk.R_ELBOW]] - body.joints[:, [sk.L_SHOULDER, sk.R_SHOULDER]]
    out = (elbows * body.left[:, None]).sum(axis=-1) * [1, -1]
    return swings(elbows[..., 1].min(axis=1), 0.08) >= 5 and np.quantile(out.min(axis=1), 0.7) > 0.15


def lunges(body: Body) -> bool:
    apart = size(body.joints[:, sk.L_ANKLE] - body.joints[:, sk.R_ANKLE])
    return longest_run((apart > 0.7) & (body.pelvis < 0.75) & (body.tilt < 45) & (body.clearance < 0.08)) >= 5


# Actions that a base knows from people's captions alone: no rule captions them, and the corpus does not list them.
UNLISTED: dict[str, Test] = {
    "hop on one leg": hops,
    "arm circles": circles_arms,
    "hands on hips": rests_hands_on_hips,
    "zigzag": zigzags,
    "climb stairs": climbs_stairs,
    "golf swing": swings_golf_club,
    "dribble": dribbles,
    "flap arms": flaps_arms,
    "lunge": lunges,
}

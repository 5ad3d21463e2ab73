"""Geometric tests of game moves. The real clips of a move pass its test, and those of most other moves fail it.

A move may start and end with a held pose of any length, and may be done with either hand.
"""

from functools import partial

import numpy as np

from mdm_diffusers.evaluation.actions import Test, jumps
from mdm_diffusers.evaluation.body import LEFT, RIGHT, Body, Stroke, longest_run, size, speeds, swings
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.kinematics import ANKLES, WRISTS


def idles(body: Body) -> bool:
    upright = body.pelvis.min() > 0.8 and body.tilt.max() < 18
    still = body.top_speed < 0.25 and body.ankles.max() < 0.2 and body.hand_speed.max() < 0.8
    return upright and still and np.median(body.hands_up, axis=0).max() < -0.38


def sprints(body: Body) -> bool:
    return body.top_speed > 4 and body.forward > 3 * body.seconds and body.head.min() > 1.1


def strafes(body: Body, sign: int) -> bool:
    """It keeps stepping sideways, with its chest turned well away from where it goes."""
    sideways = sign * body.leftward > max(0.4 * body.seconds, 0.8, 0.9 * abs(body.forward))
    return sideways and _steps(body) >= 3 and body.head.min() > 1.15 and np.ptp(body.turn) < 70


def backpedals(body: Body) -> bool:
    backward = -body.forward > max(0.35 * body.seconds, 0.8, 2 * abs(body.leftward))
    return backward and _steps(body) >= 3 and body.head.min() > 1.15


def crouch_walks(body: Body) -> bool:
    low = 0.35 < np.median(body.pelvis) < 0.8 and 0.7 < np.median(body.head) < 1.3 and body.head.min() > 0.55
    return low and body.forward > max(0.25 * body.seconds, 0.7, 2 * abs(body.leftward)) and _steps(body) >= 3


def _steps(body: Body) -> int:
    """How often the faster foot changes."""
    return swings(body.ankle_speed[:, LEFT] - body.ankle_speed[:, RIGHT], 0.8)


def jumps_up(body: Body) -> bool:
    """It leaves the floor, rises above its stance and comes down again, without a kick or a somersault."""
    top = body.pelvis.argmax()
    returns = body.clearance[: top + 1].min() < 0.08 and body.clearance[top:].min() < 0.08
    together = np.abs(body.ankles[:, LEFT] - body.ankles[:, RIGHT]).max() < 0.45
    straight = body.tilt.max() < 75 and np.ptp(body.turn) < 75
    return jumps(body) and body.pelvis[top] > 1.05 and returns and together and straight


def lands(body: Body) -> bool:
    """It starts by dropping, out of the air or into a deep crouch, with no take-off before it, and rises again."""
    low = body.pelvis.argmin()
    before = body.pelvis[: low + 1]
    sudden = len(before) > 1 and np.diff(before).min() < -0.075 and before.max() < before[0] + 0.1
    recovers = body.pelvis[-1] > max(body.pelvis[low] + 0.08, 0.75) and body.pelvis[low:].max() < 1.05
    empty_handed = body.hand_speed.max() < 5.5 and np.ptp(body.turn) < 35
    drops = body.clearance[0] > 0.15 or body.pelvis[low] < min(0.7, body.pelvis[-1] - 0.2)
    return sudden and drops and recovers and empty_handed and body.tilt.max() < 95


def dodges(body: Body, ahead: int, left: int) -> bool:
    """The head darts aside once, by a leap or by a lean, and the body stays on its feet."""
    way = ahead * body.facing[0] + left * body.left[0]
    head = (body.joints[:, sk.HEAD] - body.joints[0, sk.HEAD]) * [1, 0, 1]
    far = head[size(head).argmax()]
    darts = far @ way > max(0.3, 0.7 * size(far)) and (head[2:] @ way - head[:-2] @ way).max() > 0.1
    leaps = body.distance > 0.5 or left != 0  # a lean back is a flinch
    once = body.distance < 2.5 and (speeds(body.ground, 2) > 0.5).sum() < 28
    unarmed = not _strikes(body, 8 if body.distance > 0.5 else 4)
    return bool(darts and leaps and once and unarmed and body.head.min() > 0.8)


def rolls(body: Body) -> bool:
    """It goes over with its hips above its head and then on the floor, travels, and comes up."""
    over = body.tilt.max() > 115 and body.pelvis.min() < 0.35 and body.head.min() < 0.3
    return bool(over and body.distance > 0.8 and body.head[-1] > 0.8)


def _strikes(body: Body, speed: float) -> list[Stroke]:
    """The strokes at `speed` or more of a body that ends on its feet, and neither runs, kicks nor tumbles."""
    stays = body.distance < 2.6 and body.head[-1] > 1 and body.tilt.max() < 80 and body.ankles.max() < 0.6
    return [stroke for stroke in body.strokes if stroke.speed >= speed] if stays else []


def slashes(body: Body) -> bool:
    """The hand sweeps through a wide arc, and not straight ahead. It is not one of a boxer's guard, nor a throw."""
    arcs = [each for each in _strikes(body, 6) if each.sweep > 85 and each.length > 0.9]
    across = any(each.extension < 0.3 or each.ahead < 0.4 * each.length for each in arcs)
    return across and np.median(body.hands_apart) > 0.6 and not throws(body)


def swings_heavily(body: Body) -> bool:
    """A wide arc, with the whole trunk thrown into it or with both hands on the weapon."""
    whole = body.tilt.max() > 40 or np.median(body.hands_apart) < 0.35
    return whole and any(each.sweep > 75 and each.length > 0.65 for each in _strikes(body, 5))


def stabs(body: Body) -> bool:
    """The fastest stroke goes straight ahead from below the shoulder, and the hands are not up in a guard."""
    level = body.hands_up.max() < 0.1 and np.median(body.hands_apart) > 0.62
    fastest = _strikes(body, max(4.5, 0.8 * body.hand_speed.max()))
    ahead = [each for each in fastest if each.ahead > max(0.35, 0.6 * each.length) and each.reach > 0.55]
    return level and any(each.start < -0.1 and each.sweep < 130 for each in ahead)


def punches(body: Body) -> bool:
    """From a guard, a fist goes out at the height of the chest or the head: straight, or in a fast hook."""
    guard = np.median(body.hands_up) > -0.38 and np.quantile(body.hands_apart, 0.2) < 0.6 and body.hands_up.max() < 0.3
    arms = size(body.hands)
    straight = ((body.hands_up > -0.2) & (arms > 0.48)).any(axis=0) & (np.ptp(arms, axis=0) > 0.12)
    hooks = any(each.end > -0.32 and each.reach > 0.45 and each.sweep < 190 for each in _strikes(body, 5.5))
    jabs = (straight & (body.hand_speed.max(axis=0) > 2.8)).any() and any(e.ahead > 0.1 for e in _strikes(body, 2.8))
    return guard and (hooks or jabs) and body.tilt.max() < 45 and not _is_aimed(body)


def kicks(body: Body) -> bool:
    lifted = body.ankles - body.ankles[:, ::-1]
    out = size((body.joints[:, [sk.L_ANKLE, sk.R_ANKLE]] - body.joints[:, :1]) * [1, 0, 1])
    extended = ((lifted > 0.3) & (out > 0.45)).any() and body.ankle_speed.max() > 3.5
    return bool(extended and body.head.min() > 0.7 and body.distance < 2)


def blocks(body: Body) -> bool:
    """A bent arm is held before the chest or the face, in a braced stance, and no hand strikes out."""
    covers = (body.hands_ahead > 0.08) & (body.hands_up > -0.2) & (size(body.hands) < 0.42) & (body.hands_out < 0.3)
    feet = size(body.joints[:, sk.L_ANKLE] - body.joints[:, sk.R_ANKLE])
    braced = np.median(feet) > 0.4 and body.pelvis.min() < 0.9 and body.keeps_footing
    held = max(longest_run(covers[:, side]) for side in (LEFT, RIGHT)) >= 8
    return held and braced and not punches(body) and not draws_bow(body)


def flinches(body: Body) -> bool:
    """The head is knocked away all at once and the body recovers, while the hands do nothing of their own."""
    away = size(body.joints[:, sk.HEAD] - body.joints[0, sk.HEAD])
    sudden = away.max() > 0.07 and (away[3:] - away[:-3]).max() > 0.6 * away.max()
    brief = (speeds(body.joints[:, sk.HEAD]) > 0.3).sum() < 25 and abs(body.head[-1] - body.head[0]) < 0.12
    passive = np.median(body.hands_up) < -0.25 and body.hands_up.max() < 0.05 and body.hand_speed.max() < 7.5
    reaches = ((body.hands_ahead > 0.42) & (body.hands_up > -0.3)).any()
    stands = body.pelvis.min() > 0.7 and body.tilt.max() < 45 and body.distance < 1 and body.ankles.max() < 0.35
    return bool(sudden and brief and passive and stands and not reaches and np.ptp(body.turn) < 60)


def dies(body: Body, sign: int) -> bool:
    """It falls from its feet and stays down, on its front (1) or its back (-1)."""
    falls = body.head[0] > 1.1 and (body.head[:-8] - body.head[8:]).max() > 0.55
    down = body.head[-3:].max() < 0.6 and body.pelvis[-3:].max() < 0.45
    return falls and down and sign * body.chest[-1, 1] < -0.3 and sign * body.trunk[-1] @ body.facing[0] > 0.3


def rises(body: Body) -> bool:
    """It starts on the floor and ends on its feet."""
    return body.pelvis[0] < 0.6 and body.head[0] < 1 and body.pelvis.min() < 0.4 and body.head[-1] > 1.25


def throws(body: Body) -> bool:
    """A hand is drawn up over the shoulder and whipped out from there, with a twist of the trunk but no lunge."""
    whipped = any(each.speed > 4 and each.sweep > 75 and each.start > -0.05 for each in body.strokes)
    stands = body.pelvis.min() > 0.55 and body.distance < 0.8 and body.head[-1] > 1
    return bool(whipped and stands and body.hands_up.max() > 0.18 and np.ptp(body.turn) > 50 and not blocks(body))


def _on_target(body: Body) -> np.ndarray:
    """The frames in which a gun is levelled: in one straight arm with the other down, or in two hands."""
    level = (np.abs(body.hands_up + 0.04) < 0.2) & (body.hands_ahead > 0.25)
    one = (level & (size(body.hands) > 0.47) & (body.hands_ahead > 0.4) & (body.hands_up[:, ::-1] < -0.3)).any(axis=1)
    return one | (level.all(axis=1) & (body.hands_apart < 0.42) & (body.hands_ahead.max(axis=1) > 0.34))


def _is_aimed(body: Body) -> bool:
    return body.keeps_footing and _on_target(body).mean() > 0.5 and np.ptp(body.turn) < 25


def aims(body: Body) -> bool:
    steady = _on_target(body)[1:] & (body.hand_speed.max(axis=1) < 0.4)
    return body.keeps_footing and steady.mean() > 0.5 and longest_run(steady) >= 12


def shoots(body: Body) -> bool:
    """The gun kicks once it is levelled, and stays on target."""
    aimed = _on_target(body)
    steady = np.maximum.accumulate(aimed[1:] & (body.hand_speed.max(axis=1) < 0.8)) | aimed[0]
    recoils = (steady & aimed[:-1] & (body.hand_speed.max(axis=1) > 0.6)).any()
    return body.keeps_footing and aimed.mean() > 0.5 and recoils and np.ptp(body.turn[aimed.argmax() :]) < 25


def holds_rifle(body: Body) -> bool:
    """Both hands are before the body, and stay a gun's grips apart."""
    held = (body.hands_ahead.mean(axis=1) > 0.12) & (body.hands_apart > 0.1) & (body.hands_apart < 0.55)
    return (held & (np.abs(body.hands_apart - np.median(body.hands_apart)) < 0.06)).mean() > 0.7


def draws_bow(body: Body) -> bool:
    """One arm is held straight out at the shoulder's height, with the other hand drawn back by the face."""
    straight = (size(body.hands) > 0.46) & (np.abs(body.hands_up) < 0.2) & (body.hands_ahead > 0.2)
    at_face = (size(body.wrists - body.joints[:, sk.HEAD, None]) < 0.42) & (body.hands_up > -0.1)
    drawn = (straight & at_face[:, ::-1]).any(axis=1) & (body.hands_apart > 0.5)
    return body.keeps_footing and longest_run(drawn[1:] & (body.hand_speed.min(axis=1) < 0.5)) >= 3 and _is_calm(body)


def _is_calm(body: Body) -> bool:
    return all(each.speed < 3 or each.extension < 0.25 for each in body.strokes) and body.tilt.max() < 25


def casts(body: Body) -> bool:
    """One straight arm is raised and thrust out at a target, with the hands wide apart and the feet planted."""
    out = (size(body.hands) > 0.45) & (body.hands_up > -0.18) & (body.hands_ahead > 0.2) & (body.hands_out > 0.05)
    alone = out.any(axis=1) & (body.hands_apart > 0.9)
    once = max(swings(body.hands_out[:, side], 0.12) for side in (LEFT, RIGHT)) < 6 and np.ptp(body.turn) < 60
    quick = 1.2 < body.hand_speed.max() < 12 and (body.hands_up.min(axis=1).max() < 0.1 or body.tilt.max() > 20)
    return body.keeps_footing and alone.sum() >= 3 and once and quick and not draws_bow(body)


def climbs(body: Body) -> bool:
    """It goes hand over hand and foot over foot, with its hands before it, and rises or stays where it is."""
    hand_over_hand = swings(body.hands_up[:, LEFT] - body.hands_up[:, RIGHT], 0.2) >= 3
    foot_over_foot = swings(body.ankles[:, LEFT] - body.ankles[:, RIGHT], 0.25) >= 3
    holds_on = np.median(body.hands_ahead) > 0.2 and np.median(body.hands_up) > -0.25
    upwards = body.distance < 1 and body.pelvis[-1] > body.pelvis[0] - 0.3
    return bool(hand_over_hand and foot_over_foot and holds_on and upwards)


def opens_door(body: Body) -> bool:
    """One hand goes out unhurriedly to a handle's height and stays a moment, while the other hangs."""
    at_handle = (body.hands_ahead > 0.28) & (body.hands_up < -0.05) & (body.hands_up[:, ::-1] < -0.35)
    reaches = np.ptp(body.hands_ahead, axis=0).max() > 0.25 and body.hands_up.max() < 0.1
    gentle = body.hand_speed.max() < 4.2 and body.pelvis.min() > 0.8 and body.tilt.max() < 30 and body.top_speed < 0.9
    return longest_run(at_handle.any(axis=1)) >= 6 and reaches and gentle


def picks_up(body: Body) -> bool:
    """It stoops until a hand is down by the knees, ahead of the hips, and straightens up."""
    low = body.wrists[..., 1].min(axis=1).argmin()
    stoops = body.wrists[low, :, 1].min() < 0.7 and min(body.head[:low].max(initial=0), body.head[-1]) > 1.25
    level = body.clearance.max() < 0.1 and body.pelvis.min() > 0.25 and 35 < body.tilt.max() < 125
    ahead = ((body.wrists[low] - body.ground[low]) @ body.facing[low]).max() > 0.25
    bows = body.head.min() < body.head[-1] - 0.3 and body.hand_speed.max() < 6.5
    return stoops and level and ahead and bows and not lands(body)


def sits(body: Body) -> bool:
    """It ends with its hips at a seat's height, well behind both its feet, and its trunk up."""
    feet = (body.joints[-1, [sk.L_ANKLE, sk.R_ANKLE]] - body.joints[-1, sk.PELVIS]) @ body.facing[-1]
    seated = body.pelvis[-5:].min() > 0.4 and body.pelvis[-5:].max() < 0.72 and body.tilt[-1] < 40
    return seated and feet.min() > 0.08 and body.ankles[-1].min() < 0.2


def talks(body: Body) -> bool:
    """It stands, and keeps gesturing gently between the waist and the chin."""
    gesturing = (body.hands_up[1:] > -0.42) & (body.hands_ahead[1:] > 0.1) & (body.hand_speed > 0.1)
    gentle = body.hand_speed.max() < 2.8 and np.median(body.hands_up.max(axis=1)) < -0.1
    stands = body.top_speed < 0.5 and body.pelvis.min() > 0.87 and body.tilt.max() < 20
    return gesturing.any(axis=1).mean() > 0.35 and gentle and stands and not opens_door(body)


def cheers(body: Body) -> bool:
    """Both hands go up over the shoulders with a will, or one fist is pumped over the head."""
    high = body.hands_up.min(axis=1).max() > 0.1 or body.hands_up.max() > 0.4
    stays = body.distance < 0.6 and body.tilt.max() < 40 and np.ptp(body.turn) < 90 and body.pelvis.min() > 0.75
    return bool(high and stays and body.clearance[-1] < 0.5 and 1.5 < body.hand_speed.max() < 8)


MOVES: dict[str, Test] = {
    "idle": idles,
    "sprint": sprints,
    "strafe left": partial(strafes, sign=1),
    "strafe right": partial(strafes, sign=-1),
    "backpedal": backpedals,
    "crouch walk": crouch_walks,
    "jump": jumps_up,
    "land": lands,
    "dodge left": partial(dodges, ahead=0, left=1),
    "dodge back": partial(dodges, ahead=-1, left=0),
    "roll": rolls,
    "slash": slashes,
    "stab": stabs,
    "heavy swing": swings_heavily,
    "punch": punches,
    "kick": kicks,
    "block": blocks,
    "hit reaction": flinches,
    "death forward": partial(dies, sign=1),
    "death backward": partial(dies, sign=-1),
    "get up": rises,
    "throw": throws,
    "aim": aims,
    "shoot": shoots,
    "bow": draws_bow,
    "spell": casts,
    "ladder": climbs,
    "door": opens_door,
    "pick up": picks_up,
    "sit": sits,
    "talk": talks,
    "cheer": cheers,
}
# The joints whose speed makes each strike.
STRIKES = dict.fromkeys(("slash", "stab", "heavy swing", "punch", "throw"), WRISTS) | {"kick": ANKLES}

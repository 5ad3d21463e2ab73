"""Captions by rule for windows of mocap. Written captions alone leave a model unsure of left, right and backwards."""

import random
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.training.clips import take_features
from mdm_diffusers.training.wording import mirror_caption, sentences

# Sided actions are written for the left; `captions_for` mirrors them.
_PHRASES = {
    "stand": "stand* still|stand* in place|stand* idle|stand* without moving|wait* quietly|stay* still",
    "walk": "walk* forward|walk*|walk* straight ahead|walk* in a straight line|take* steps forward|walk* forwards"
    "|move* forward at a normal pace|walk* along|stroll* forward",
    "slow walk": "walk* slowly|walk* forward slowly|slowly walk* forward|take* slow steps forward|amble* along",
    "fast walk": "walk* quickly|walk* forward fast|walk* briskly|quickly walk* forward|stride* forward|hurry* along",
    "run": "run*|run* forward|jog*|jog* forward|run* in a straight line|run* straight ahead|go* for a run",
    "sprint": "run* fast|sprint*|sprint* forward|run* forward quickly|dash* forward|run*|run* forward|race* ahead",
    "walk back": "walk* backwards|walk* backward|step* backwards|back* up|move* backwards|take* steps back"
    "|walk* back in a straight line|back* away|walk* in reverse|retreat*",
    "run back": "run* backwards|jog* backwards|run* backward|move* backwards quickly|backpedal*",
    "sidestep left": "walk* sideways to the left|step* to the left|sidestep* to their left|move* sideways to their left"
    "|shuffle* to the left|side step* left|strafe* left|take* steps to the left side|move* to the left"
    "|edge* along to their left|slide* over to the left side|scoot* left|travel* laterally to the left",
    "walk turn left": "walk* and turn* left|walk* forward then turn* to the left|turn* left while walking"
    "|walk* in a curve to the left|make* a left turn while walking|walk* and veer* to their left|turn* left",
    "run turn left": "run* and turn* left|jog* in a curve to the left|turn* left while running|run* to the left",
    "walk turn back": "walk* forward, turn* around and walk* back|walk* and turn* around|walk* then come* back"
    "|make* a u-turn while walking|walk* back and forth",
    "circle left": "walk* in a counterclockwise circle|walk* in a circle to the left|walk* in a circle"
    "|walk* around counterclockwise|circle* to the left|walk* around in circles|walk* in an anticlockwise circle"
    "|do* a counterclockwise lap|follow* a circular path counterclockwise|move* counterclockwise around a point",
    "run circle left": "run* in a counterclockwise circle|jog* in a circle to the left|run* in a circle|jog* around",
    "turn left": "turn* left|turn* to the left|turn* to their left in place|rotate* to the left|turn* to face left"
    "|pivot* left on the spot",
    "turn around": "turn* around|turn* around in place|turn* to face the other way|turn* 180 degrees|do* an about-face",
    "spin left": "spin* to the left|spin* counterclockwise|spin* around|turn* in a full circle on the spot|twirl*",
    "jump": "jump*|jump* up|jump* in place|jump* up and down|jump* into the air|hop* on the spot|leap* straight up",
    "jump forward": "jump* forward|leap* forward|hop* forward|do* a long jump|jump* ahead with both feet",
    "squat": "squat*|squat* down|crouch* down|crouch*|do* a squat|bend* their knees and get* low|duck* down",
    "sit": "sit* down|sit* down on a chair|take* a seat|sit* on a stool|sit*",
    "sit on floor": "sit* down on the floor|sit* on the ground|get* down on the floor",
    "get up": "stand* up|get* up|rise* to their feet|get* back up|stand* back up",
    "lie": "lie* down|lie* down on the floor|go* down flat on the ground|stretch* out on the floor",
    "fall": "fall* to the ground|fall* down|fall*|fall* over|trip* and fall*|collapse*|slip* and fall* on the floor"
    "|drop* to the floor|get* knocked down|tumble* to the ground|fall* and stay* down|topple* over",
    "get off floor": "get* up from the floor|get* up off the ground|stand* up from lying down|get* back on their feet"
    "|rise* from the ground|lie* on the floor and then stand* up|get* up after a fall|get* up|climb* to their feet",
    "crawl": "crawl*|crawl* forward|crawl* on all fours|move* on hands and knees|crawl* along the floor",
    "bend": "bend* over|bend* down|bend* forward at the waist|lean* down toward the floor|stoop* down|bow*",
    "pick up": "pick* something up|pick* up an object from the floor|bend* down and pick* something up|pick* up a ball"
    "|lift* a box off the ground|reach* down to the floor|take* an item from the ground|pick* a flower|grab* a stone",
    "kick left": "kick* with their left leg|kick* with their left foot|do* a left kick|kick*|kick* their left leg up"
    "|kick* something with their left foot|throw* a kick with their left leg",
    "lift leg left": "lift* their left leg|raise* their left leg|stand* on their right leg|balance* on their right foot"
    "|hold* their left foot off the ground|balance* on one leg",
    "raise left": "raise* their left arm|raise* their left hand|lift* their left arm above their head"
    "|put* their left hand up|reach* up with their left hand|lift* their left hand high|hold* their left arm up",
    "wave left": "wave* their left hand|wave* with their left arm|wave*|wave* hello with their left hand|wave* goodbye",
    "raise both": "raise* both arms|raise* their arms above their head|put* both hands up|lift* both arms overhead"
    "|reach* up with both hands|raise* their hands in the air|stretch* both arms up",
    "spread": "spread* their arms|hold* both arms out to the sides|stretch* their arms out wide|make* a t pose",
    "punch left": "punch* with their left hand|throw* a left punch|jab* with their left fist|punch*|throw* a punch"
    "|strike* forward with their left arm",
}
_WINDOWS = (24, 40, 60, 80, 120, 160, 196)


@cache
def captions_for(action: str, mirrored: bool = False) -> tuple[str, ...]:
    """Many wordings of an action that `label_windows` found, or of its mirror image."""
    if mirrored or action.endswith("right"):
        left = captions_for(action.replace("right", "left"))
        return left if mirrored and action.endswith("right") else tuple(map(mirror_caption, left))
    return sentences(_PHRASES[action], 16, varied=True)


def label_windows(features: Tensor, rng: random.Random) -> Iterator[tuple[int, int, str]]:
    """(start, stop, action) for the windows of a take (frames, 263) that show one action plainly."""
    array = features.numpy()
    for size in _WINDOWS:
        for start in range(rng.randint(0, min(size // 2, max(0, len(array) - size))), len(array) - size + 1, size // 2):
            action = classify(array[start : start + size])
            if action and (size > _WINDOWS[0] or action in ("run", "sprint")):
                yield start, start + size, action


def looped_gaits(features: Tensor, rng: random.Random) -> Iterator[Tensor]:
    """The take's `gait_cycles`, repeated to the longest window."""
    return (cycle[torch.arange(_WINDOWS[-1]) % len(cycle)] for cycle in gait_cycles(features, rng))


def gait_cycles(features: Tensor, rng: random.Random) -> Iterator[Tensor]:
    """Single periods of a take's steady gaits: straight, and sometimes bent into a circle.

    No capture room fits ten seconds of running, so without these a long run would have to turn or stop.
    """
    for window in features.split(60):
        speed = window[:, ft.STEP].mean(dim=0).norm() * FPS
        if len(window) < 20 or speed < 0.3:
            continue
        state = torch.cat([window[:, ft.POSITIONS], 3 * window[:, ft.VELOCITIES]], dim=1)
        gaps = torch.cdist(state, state) + torch.full((len(window),) * 2, torch.inf).tril(11)
        start, stop = divmod(int(gaps.argmin()), len(window))
        if gaps[start, stop] > 0.15 + 0.09 * speed:
            continue
        drift = (window[stop] - window[start]) * torch.arange(stop - start)[:, None] / (stop - start)
        gait = window[start:stop] - drift
        if gait[torch.arange(_WINDOWS[-1]) % len(gait), ft.TURN].sum().abs() > 1:
            yield gait
            continue
        gait[:, ft.TURN] = 0
        yield gait.clone()
        if gait[:, ft.STEP].mean(dim=0)[1] * FPS > 0.8 and rng.random() < speed / 4:
            gait[:, ft.TURN] = rng.uniform(0.022, 0.03)
            yield gait


def floor_moves(features: Tensor) -> Iterator[tuple[Tensor, str]]:
    """The falls of a take and its rises from the floor, in several lengths: the pose on the floor is held.

    Rises are scarce, so lying down slowly, played backwards, counts as one too.
    """
    backwards = (
        take_features(Motion(ft.features_to_joints(features).flip(0))) if features[:, ft.HEIGHT].min() < 0.35 else None
    )
    for take in () if backwards is None else (features, backwards):
        pelvis, head = ft.local_joints(take)[:, [sk.PELVIS, sk.HEAD], 1].T
        down, up = (
            (pelvis > 0) & (pelvis < 0.35) & (head < 0.8) & (head > pelvis - 0.15),
            (pelvis > 0.75) & (head > 1.25),
        )
        still = take[:, ft.VELOCITIES].abs().mean(dim=1) < 0.004
        for before, after in pairwise((down | up).nonzero()[:, 0].tolist()):
            falls = take is features and bool(up[before] and down[after]) and after - before < 1.2 * FPS
            rises = bool(down[before] and up[after]) and (0.5 if take is features else 0.9) < (after - before) / FPS < 4
            travel = take[before : after + 30, ft.STEP].sum(dim=0).norm()
            if not (falls or (rises and travel < 1)):
                continue
            # Frames in order from standing to lying, whichever way time runs.
            order = torch.arange(max(0, before - FPS), len(take)) if falls else torch.arange(after + 30, -1, -1)
            order = order[order < len(take)]
            landed = int((order == (after if falls else before)).int().argmax())
            lying = order[landed : landed + 3 * FPS]
            lying = lying[: int(down[lying].cumprod(dim=0).sum())]
            rest = landed + int(still[lying].int().argmax() if still[lying].any() else len(lying) - 1)
            is_roll = len(lying) < 0.8 * FPS and landed + len(lying) < len(order)
            if is_roll or (falls and head[order[rest]] > 0.45):
                continue
            held = take[order[rest]].clone()
            held[ft.TRACK] = held[ft.VELOCITIES] = 0
            for size in (size for size in _WINDOWS if rest < size <= (_WINDOWS[-1] if falls else rest + 4 * FPS)):
                move = torch.cat([take[order[:rest]], held.expand(size - rest, -1)])
                yield (move, "fall") if falls else (move.flip(0), "get off floor")


def classify(window: np.ndarray) -> str | None:
    """The one action in features (frames, 263), if there is a plain one."""
    joints = ft.local_joints(torch.from_numpy(window)).numpy()
    height = joints[..., 1]
    velocity = window[:, ft.STEP] * FPS
    turns = -np.degrees(2 * window[:, ft.TURN.start])
    lowest = height.min(axis=1)
    if np.median(lowest) > 0.12 or lowest.min() < -0.08:
        return None
    speed = np.linalg.norm(velocity, axis=1).mean()
    if height[:, sk.HEAD].max() < 0.95:
        return "crawl" if velocity[:, 1].mean() > 0.15 and height[:, sk.PELVIS].min() > 0.3 else None
    feet_together = np.abs(joints[:, sk.L_ANKLE] - joints[:, sk.R_ANKLE])[:, 1:].max() < 0.3
    if lowest.max() > 0.15 and feet_together and abs(turns.sum()) < 45 and lowest[[0, -1]].max() < 0.1:
        travel = velocity.sum(axis=0) / FPS
        return "jump" if np.linalg.norm(travel) < 0.35 else "jump forward" if travel[1] > 0.6 else None
    upright = height[:, sk.HEAD].min() > 1.3 and height[:, sk.PELVIS].min() > 0.78
    calm_arms = (height[:, sk.L_WRIST :] < height[:, sk.NECK, None] - 0.08).all()
    if upright and calm_arms and (action := _travel(velocity, turns, lowest, height)):
        return action
    if speed > 0.45:
        return None
    if not upright:
        return _level_change(joints) if abs(turns.sum()) < 150 else None
    return _gesture(joints) if abs(turns.sum()) < 70 else None


def _side(action: str, is_left: bool) -> str:
    return f"{action} {'left' if is_left else 'right'}"


def _travel(velocity: np.ndarray, turns: np.ndarray, lowest: np.ndarray, height: np.ndarray) -> str | None:
    (sideways, forward), turn = velocity.mean(axis=0), turns.sum()
    swept = np.abs(turns).sum()
    if height[:, [sk.L_ANKLE, sk.R_ANKLE]].max() > (0.7 if abs(forward) > 1.5 else 0.38):
        return None
    if swept < 40 and abs(sideways) > max(0.25, 2.5 * abs(forward)) and (velocity[:, 0] * sideways > 0).mean() > 0.8:
        return _side("sidestep", sideways > 0)
    if (velocity[:, 1] < -0.15).mean() > 0.8 and swept < 45 and abs(sideways) < -forward / 2:
        return "run back" if forward < -1.45 else "walk back"
    running = forward > 2
    if (velocity[:, 1] > 0.15).mean() > 0.85 and abs(sideways) < forward / 2 and (running or lowest.max() < 0.07):
        if swept < 35:
            paces = {"slow walk": 0.7, "walk": 1.35, "fast walk": 2, "run": 3.3, "sprint": np.inf}
            return next(pace for pace, top_speed in paces.items() if forward < top_speed)
        if abs(turn) > 0.85 * swept and 55 < abs(turn) < 140:
            return _side("run turn" if running else "walk turn", turn > 0)
        if abs(turn) > max(250, 0.95 * swept) and np.abs(turns).max() < 2.2 * np.abs(turns).mean():
            return _side("run circle" if running else "circle", turn > 0)
    if 0.5 < forward < 1.6 and 155 < abs(turn) < 205 and np.abs(turns[[0, -1]]).max() < 1 and swept < 230:
        return "walk turn back"
    if np.linalg.norm(velocity, axis=1).sum() / FPS < 0.6 + abs(turn) / 300 and abs(turn) > max(55, 0.85 * swept):
        return _side("turn", turn > 0) if abs(turn) < 135 else "turn around" if swept < 230 else _side("spin", turn > 0)
    return None


def _gesture(joints: np.ndarray) -> str | None:
    """What an upright person who stays in place does with an arm or a leg."""
    ankles, wrists = joints[:, [sk.L_ANKLE, sk.R_ANKLE]], joints[:, [sk.L_WRIST, sk.R_WRIST]]
    reach = wrists - joints[:, [sk.L_SHOULDER, sk.R_SHOULDER]]
    lift, raised = ankles[..., 1].max(axis=0), reach[..., 1].max(axis=0)
    if lift.max() > 0.3:
        leg = lift.argmax()
        pace = np.linalg.norm(np.diff(ankles[:, leg], axis=0), axis=1).max() * FPS
        if lift.min() < 0.2 and pace > 3 and lift[leg] > 0.5 and ankles[[0, -1], leg, 1].max() < 0.2:
            return _side("kick", leg == 0)
        held = (ankles[:, leg, 1] > 0.22).mean() > 0.4
        return _side("lift leg", leg == 0) if lift.min() < 0.15 and held and pace < 2.5 else None
    if (reach[..., 1].min(axis=1) > 0.3).mean() > 0.15:
        return "raise both"
    if ((reach[..., 0] * [1, -1]).min(axis=1) > 0.45).mean() > 0.4:
        return "spread"
    arm = raised.argmax()
    if raised.min() < -0.12 and raised[arm] > 0.05:
        swing = np.diff(reach[reach[:, arm, 1] > 0, arm, 0])
        if (np.diff(np.sign(swing[np.abs(swing) > 0.015])) != 0).sum() >= 4:
            return _side("wave", arm == 0)
        if raised[arm] > 0.28:
            return _side("raise", arm == 0)
    thrust = np.diff(reach[..., 2], axis=0).max(axis=0) * FPS
    arm = thrust.argmax()
    furthest = reach[reach[:, arm, 2].argmax(), arm]
    if thrust[arm] > max(2.5, 1.8 * thrust.min()) and furthest[2] > 0.4 and -0.12 < furthest[1] < 0.2:
        return _side("punch", arm == 0) if np.ptp(reach[:, arm, 1]) < 0.4 else None
    return "stand" if np.ptp(joints, axis=0).max() < 0.14 and raised.max() < -0.35 else None


def _level_change(joints: np.ndarray) -> str | None:
    """How a person who stays in place gets lower or higher."""
    pelvis, head = joints[:, sk.PELVIS, 1], joints[:, sk.HEAD, 1]
    if pelvis[0] < 0.62 and pelvis[-1] > 0.86 and head[-1] > 1.4:
        return "get up"
    if head[0] < 1.38:
        return None
    low = pelvis.argmin()
    feet_ahead = joints[:, [sk.L_ANKLE, sk.R_ANKLE], 2].min(axis=1)
    if pelvis[-1] < 0.3:
        return "lie" if head[-1] < 0.4 else "sit on floor" if head[-1] > 0.65 else None
    if ((pelvis > 0.3) & (pelvis < 0.68) & (feet_ahead > 0.22) & (head - pelvis > 0.45)).mean() > 0.2:
        return "sit"
    if joints[:, sk.L_WRIST :, 1].min() < 0.35 and head[-1] > 1.3 and (head - pelvis).min() < 0.3:
        return "pick up"
    if 0.25 < pelvis[low] < 0.62 and feet_ahead[low] < 0.25 and head[low] - pelvis[low] > 0.3:
        return "squat"
    return "bend" if pelvis[low] > 0.7 and (head - pelvis).min() < 0.25 else None

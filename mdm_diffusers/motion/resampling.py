"""Resampling a motion so that its bones keep their lengths and its feet stay planted."""

from dataclasses import replace

from scipy.interpolate import PchipInterpolator
from torch import Tensor
from torch.nn.functional import normalize

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.joint_rotations import aligned_rotations
from mdm_diffusers.motion.kinematics import ANKLES, LIMB_ENDS, TOES, fit_skeleton, hinge_axes, posed, reach
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.signals import interpolated


def at_frame_rate(motion: Motion, fps: float, closed: bool = False) -> Motion:
    """As `Motion.resampled`, but bones rotate rather than stretch, and feet stay planted between the frames."""
    times = motion.frame_times(fps, closed) * motion.fps
    if len(motion.joints) == 1 or (fps == motion.fps and len(times) == len(motion.joints)):
        return motion.resampled(fps)
    if motion.cycle is not None:
        whole, frames = motion.unrolled(fps)
        return replace(at_frame_rate(whole, fps).cropped(frames.start, frames.stop), cycle=motion.cycle)
    return _rigid(motion.resampled(fps, closed), motion, times, keeps_own=fps == motion.fps)


def at_frames(motion: Motion, frames: Tensor) -> Motion:
    """As `at_frame_rate`, at rising `frames` of the motion that may have fractions. A loop's lie within its cycle."""
    whole, own = motion.unrolled(motion.fps)
    return replace(_rigid(whole.at(frames + own.start), whole, frames + own.start), cycle=motion.cycle)


def _rigid(result: Motion, motion: Motion, times: Tensor, keeps_own: bool = False) -> Motion:
    """`result`, which is `motion` interpolated at the frames `times`, with rigid bones and planted feet."""
    pelvis, (trunk, directions) = result.joints[:, sk.PELVIS], fit_skeleton(result.joints)
    # Unlike a spline, this curve never overshoots: a foot neither slips nor dips as it lands.
    feet = interpolated(motion.joints[:, ANKLES + TOES], times, PchipInterpolator)
    feet[..., 1].clamp_(min=min(0, motion.joints[:, TOES, 1].min().item()))
    ankles, toes = feet.chunk(2, dim=1)
    directions[:, TOES] = normalize(toes - ankles, dim=-1)
    targets = posed(pelvis, directions)[:, LIMB_ENDS]
    targets[:, :2] = toes - directions[:, TOES] * sk.BONE_LENGTHS[TOES, None]
    joints = reach(pelvis, directions, targets, hinge_axes(directions, trunk, result.fps))
    if keeps_own:
        joints[: len(motion.joints)] = motion.joints
    rotations = None if result.rotations is None else aligned_rotations(joints, result.rotations)
    return replace(result, joints=joints, rotations=rotations)

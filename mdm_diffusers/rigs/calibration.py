"""Finding the poses that exporters put before a take: a T-pose, the rest pose, or both."""

import torch

from mdm_diffusers.rigs.rig import RigFrames

_LONGEST_HOLD = 120
_FOLLOWING = 10


def count_calibration_frames(take: RigFrames) -> int:
    """How many frames open the take before the body jumps, faster than it ever moves just afterwards."""
    opening = take.select(range(min(take.num_frames, _LONGEST_HOLD + _FOLLOWING + 2)))
    positions = opening.world()[1]
    size = float((positions[0] - positions[0].median(dim=0).values).norm(dim=-1).max())
    steps = positions.diff(dim=0).norm(dim=-1).amax(dim=-1).tolist()
    # At a low frame rate a runner moves as far as in such a jump, so any jump out of the rest pose itself counts.
    at_rest = torch.isclose(opening.rotations, take.rig.at_rest().rotations, atol=1e-4)[:, 1:].flatten(1).all(dim=1)
    moves = [frame for frame, step in enumerate(steps[:_LONGEST_HOLD]) if step > 1e-4 * size]
    count = 0
    for frame in moves[:2]:
        following = steps[frame + 1 : frame + 1 + _FOLLOWING]
        length, width, depth = torch.cov(positions[frame].T).svd().S.sqrt().tolist()
        is_spread = width > 0.5 * length and depth < 0.15 * length  # as in a T-pose, whatever the rest pose is
        ratio = (1.2 if at_rest[frame + 1] else 0) if at_rest[frame] else 2 if is_spread else 5
        if following and steps[frame] > ratio * max(following) + 0.1 * size:
            count = frame + 1
        elif steps[frame] < 0.1 * size:
            break
    return count

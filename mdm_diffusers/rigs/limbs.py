"""Finding what could be a pair of arms or legs: two branches that mirror each other, each with two long bones."""

import math
from collections.abc import Iterable, Iterator
from itertools import combinations, product

import torch
from torch import Tensor

from mdm_diffusers.rigs.body import Limb, Pair
from mdm_diffusers.rigs.joint_names import read_hints
from mdm_diffusers.rigs.rig import Rig

PARTS = {"leg": ("thigh", "shin", "foot"), "arm": ("upper_arm", "forearm", "hand")}
_MAX_SPAN = 4  # twist joints divide a bone into at most this many pieces
_MAX_BRANCHES = 24  # the longest few at each fork: hair and faces can have hundreds


class LimbFinder:
    """Scores limbs by shape, given some poses (frames, joints, 3). Names tip the balance."""

    def __init__(self, rig: Rig, positions: Tensor) -> None:
        self.rig, self.positions, self.hints = rig, positions, read_hints(rig)
        parents = torch.tensor([0, *rig.parents[1:]])
        ancestors = [torch.arange(len(parents))]
        for _ in range(_MAX_SPAN):
            ancestors.append(parents[ancestors[-1]])
        above = torch.stack(ancestors, dim=1)
        direct = (positions[:, above] - positions[:, :, None]).norm(dim=-1)
        along = direct[:, :, 1][:, above].cumsum(dim=-1).roll(1, dims=-1)
        # By joint, then by how many joints up the tree: the distance, and how much longer the way along the bones is.
        self._spans: list[list[float]] = direct.median(dim=0).values.tolist()
        self._detours: list[list[float]] = (along / direct).nan_to_num(math.inf).amax(dim=0).tolist()
        self._lengths = [spans[1] for spans in self._spans]
        self._tiny = 1e-3 * float(positions.std(dim=1).norm(dim=-1).median()) + 1e-12
        self._reach = self._lengths.copy()  # from a joint's parent to its farthest leaf
        for joint in reversed(range(len(parents))):
            self._reach[joint] += max((self._reach[child] for child in rig.children[joint]), default=0)
        self._branches = [
            sorted(children, key=lambda child: (self.hints[child].helper, -self._reach[child]))[:_MAX_BRANCHES]
            for children in rig.children
        ]

    def candidates(self) -> dict[str, list[tuple[float, Pair]]]:
        """For "leg" and "arm": the best pair of limbs in each two mirrored branches, with its score, best first."""
        found: dict[str, list[tuple[float, Pair]]] = {kind: [] for kind in PARTS}
        for branches in self._branches:
            for start in self._match(combinations(branches, 2)):
                options = [option for path in self._mirrored_paths(start) for option in self._ending(path)]
                for kind in PARTS if options else ():
                    score, a, b = max((score * self._suits(kind, a, b), a, b) for score, a, b in options)
                    found[kind].append((score, (self.limb(*a), self.limb(*b))))
        return {kind: sorted(pairs, key=lambda pair: -pair[0]) for kind, pairs in found.items()}

    def limb(self, upper: int, middle: int, lower: int) -> Limb:
        """The limb with these joints. Its tip is a joint named as a toe, or else the next on its longest branch."""
        tip = lower
        while self._branches[tip] and (tip == lower or self._lengths[tip] < self._tiny):
            tip = self._branches[tip][0]
        # A helper beside the toe joint, such as ToeBaseShareBone, has no children and a longer name.
        toes = [joint for joint in self.rig.subtree(lower)[1:] if self.hints[joint].part == "toe"]
        tip = min(toes, key=lambda joint: (not self.rig.children[joint], len(self.hints[joint].stem)), default=tip)
        return Limb(max(self.rig.parents[upper], 0), upper, middle, lower, tip)

    def _match(self, pairs: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        """The most alike of `pairs`, with no joint used twice."""
        used: set[int] = set()
        for pair in sorted(pairs, key=lambda pair: self._unlikeness(*pair)):
            if used.isdisjoint(pair):
                used.update(pair)
                yield pair

    def _unlikeness(self, a: int, b: int) -> float:
        first, second = self.hints[a], self.hints[b]
        cost = -10.0 if first.stem == second.stem and first.side * second.side < 0 else 0.0
        for _ in range(4):
            cost += abs(self._lengths[a] - self._lengths[b]) / (self._lengths[a] + self._lengths[b] + 50 * self._tiny)
            if not (self._branches[a] and self._branches[b]):
                return cost + bool(self._branches[a] or self._branches[b])
            a, b = self._branches[a][0], self._branches[b][0]
        return cost

    def _mirrored_paths(self, start: tuple[int, int]) -> list[list[tuple[int, int]]]:
        """Each way down two branches in step, as far as a limb can go."""
        paths = [[start]]
        for path in paths:
            if len(path) < 4 * _MAX_SPAN:
                a, b = path[-1]
                paths.extend([*path, pair] for pair in self._match(product(self._branches[a], self._branches[b])))
        return paths

    def _ending(self, path: list[tuple[int, int]]) -> Iterator[tuple[float, tuple[int, ...], tuple[int, ...]]]:
        """The pairs of limbs that end where `path` does, scored by their bones' length, balance and symmetry."""
        for lower, upper in product(range(1, _MAX_SPAN + 1), repeat=2):
            if lower + upper >= len(path):
                continue
            a, b = zip(path[-1 - lower - upper], path[-1 - lower], path[-1], strict=True)
            score, lengths = 1.0, []
            for place, span in ((1, upper), (2, lower)):
                short, long = sorted((self._spans[a[place]][span], self._spans[b[place]][span]))
                score *= short / long * self._rigidity(a[place], span) if short > max(0.7 * long, self._tiny) else 0
                lengths.append(long)
            if score:
                # An upper bone is seldom the shorter, so a long collar does not pass for one.
                score *= min(lengths[0], 1.3 * lengths[1]) ** 0.75 * (sum(lengths) / 2) ** 0.25
                yield score * (1 if self.rig.children[a[2]] else 0.8), a, b

    def _rigidity(self, end: int, span: int) -> float:
        """How surely the `span` bones above `end` are one: they never bend, and the names in between agree."""
        score, joint = 1.0, end
        for above in range(1, span):
            joint = self.rig.parents[joint]
            hint, detour = self.hints[joint], self._detours[end][span]
            if min(self._lengths[joint], self._spans[end][above]) < self._tiny or hint.twist or hint.helper:
                score *= 0.99 * (detour < 1.05)
            else:
                score *= 0.8 * (detour < 1.005 and not hint.part)
        return score

    def _suits(self, kind: str, a: tuple[int, ...], b: tuple[int, ...]) -> float:
        """A factor for how well two limbs' names and spacing suit a pair of legs, or of arms."""
        hints = [self.hints[joint] for joint in a]
        named = {hint.limb for hint in hints} - {""}
        factor = 2.0 if kind in named else 0.2 if named else 1.0
        for hint, part in zip(hints, PARTS[kind], strict=True):
            factor *= 0.2 if hint.helper else 0.6 if hint.twist else 1.15 if hint.part == part else 1
        if kind == "arm":  # collars and hair start near the midline; arms do not
            pose = self.positions[len(self.positions) // 2].numpy()
            length = math.dist(pose[a[0]], pose[a[1]]) + math.dist(pose[a[1]], pose[a[2]])
            factor *= min(1, math.dist(pose[a[0]], pose[b[0]]) / (0.35 * length + self._tiny))
        return factor

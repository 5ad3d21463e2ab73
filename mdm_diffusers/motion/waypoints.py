"""From waypoints to a smooth track with a place and a facing for every frame."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicHermiteSpline, PchipInterpolator
from scipy.ndimage import gaussian_filter1d

from mdm_diffusers.limits import MAX_SPEED, MAX_WAYPOINTS
from mdm_diffusers.motion.motion import FPS
from mdm_diffusers.motion.track import Track

_WALK = 1.1  # metres a second, for a path with no length of time
_TURN_COST = 0.2  # turning by a radian takes as long as this many metres
_PIECES = 16  # straight ones, from each waypoint to the next


class Waypoint(NamedTuple):
    """A place for the pelvis, in metres. Seen from the start of an ordinary motion, +Z is ahead and +X is left.

    Attributes:
        time: Seconds from the start. By default, the pace is even between the waypoints that have one.
        facing: Degrees to the left of +Z. By default the body faces along the path.
    """

    x: float
    z: float
    time: float | None = None
    facing: float | None = None


class Route:
    """Waypoints joined by a curve, which starts at the first; or at the origin, if there is only one.

    Places are divided by `size`, that of the performer in whose world they lie.
    """

    def __init__(self, waypoints: Iterable[Sequence[float | None]], size: float = 1) -> None:
        table = _as_table(waypoints)
        self._places = (table[:, 1] + 1j * table[:, 0]) / size
        self._times, self._facings = table[:, 2], np.radians(table[:, 3])
        self._curve, self._tangents, self._efforts, self._stations = _curve(self._places)
        if np.isnan(self._times[0]):
            self._times[0] = 0
        if self._times[0] < 0 or (np.diff(self._times[~np.isnan(self._times)]) <= 0).any():
            raise ValueError("The times of a path must rise from one waypoint to the next, and the start is at 0 s.")

    @property
    def natural_frames(self) -> int:
        return self.frames_at(1)

    def frames_at(self, tempo: float) -> int:
        """The length that its times ask for; where it has none, at a walk of this tempo."""
        last = np.flatnonzero(~np.isnan(self._times))[-1]
        seconds = self._times[last] + (self._stations[-1] - self._stations[last]) / (_WALK * tempo)
        return max(FPS if np.isnan(self._times[-1]) else 2, math.ceil(min(seconds, 1e9) * FPS - 1e-6) + 1)

    def follow(self, frames: int, bearing: float = 0) -> tuple[Track, np.ndarray]:
        """The track (frames + 1), and the frame at which each waypoint is met.

        `bearing` is the way that the body travels, in radians to the left of its facing: pi to walk backwards.
        """
        arrivals = self._arrivals(frames)
        moments, first = np.unique(arrivals, return_index=True)
        every = np.arange(frames + 1)
        effort = np.zeros(frames + 1)
        if len(moments) > 1:
            effort = PchipInterpolator(moments, self._stations[first])(every.clip(moments[0], moments[-1]))
        headings = np.interp(effort, self._efforts, self._tangents) - bearing
        headings = gaussian_filter1d(self._with_facings(headings, arrivals), 3, mode="nearest")
        places = np.interp(effort, self._efforts, self._curve)
        places = gaussian_filter1d(np.pad(places, 8, "reflect", reflect_type="odd"), 2)[8:-8]
        facings = np.where(np.isnan(self._facings), headings[arrivals], self._facings)
        error = np.interp(every, moments, (self._places - places[arrivals])[first])
        turn = np.interp(every, moments, _wrapped(facings - headings[arrivals])[first])
        return Track(places + error, headings + turn), moments

    def _arrivals(self, frames: int) -> np.ndarray:
        times, seconds = self._times.copy(), (frames - 1) / FPS
        if np.nanmax(times) > frames / FPS + 1e-6:
            raise ValueError(f"The path lasts {np.nanmax(times):g} s, but the motion only {frames / FPS:g} s.")
        if np.isnan(times[-1]):
            times[-1] = max(seconds, np.nanmax(times))
        timed, stations = ~np.isnan(times), self._stations + 1e-6 * np.arange(len(times))
        for start, stop in pairwise(np.flatnonzero(timed)):
            metres = np.abs(np.diff(self._places[start : stop + 1])).sum()
            if (speed := metres / max(times[stop] - times[start], 1 / FPS)) > MAX_SPEED:
                raise ValueError(
                    f"The path needs {speed:.1f} m/s to cover {metres:.1f} m in {times[stop] - times[start]:.2f} s, "
                    f"which is too fast for a person. Allow more time, for at most {MAX_SPEED:g} m/s."
                )
        return (np.interp(stations, stations[timed], times[timed]) * FPS).round().astype(int).clip(0, frames - 1)

    def _with_facings(self, headings: np.ndarray, arrivals: np.ndarray) -> np.ndarray:
        """Between two facings the body turns evenly; elsewhere it eases back to the way that it goes."""
        result, offsets = headings.copy(), np.nan_to_num(_wrapped(self._facings - headings[arrivals]))
        for index, (start, stop) in enumerate(pairwise(arrivals)):
            share, (first, last) = np.linspace(0, 1, stop - start + 1), self._facings[index : index + 2]
            eased = headings[start : stop + 1] + offsets[index] * (1 - share) + offsets[index + 1] * share
            result[start : stop + 1] = eased if np.isnan(first + last) else first + _wrapped(last - first) * share
        result[: arrivals[0]], result[arrivals[-1] :] = result[arrivals[0]], result[arrivals[-1]]
        return np.unwrap(result)


def _wrapped(angles: np.ndarray) -> np.ndarray:
    return (angles + np.pi) % (2 * np.pi) - np.pi


def _as_table(waypoints: Iterable[Sequence[float | None]]) -> np.ndarray:
    """(n, 4), with NaN for what is left out."""
    try:
        rows = [[math.nan if value is None else float(value) for value in Waypoint(*row)] for row in waypoints]  # type: ignore[arg-type]
    except (TypeError, ValueError):
        rows = []
    table = np.array(rows).reshape(-1, 4)
    if not rows or np.isinf(table).any() or not (np.abs(table[:, :2]) < 1e6).all():
        raise ValueError("A path is a list of finite waypoints: (x, z), (x, z, time) or (x, z, time, facing).")
    if len(table) > MAX_WAYPOINTS:
        raise ValueError(f"A path may have {MAX_WAYPOINTS} waypoints, not {len(table)}. Leave some out.")
    return table if len(table) > 1 else np.r_[[[0, 0, 0, math.nan]], table]


def _curve(places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Points along the path, the direction and effort so far at each, and the effort so far at each waypoint."""
    is_new = np.r_[True, np.abs(np.diff(places)) > 1e-4]
    corners = places[is_new]
    if len(corners) == 1:
        return corners, np.zeros(1), np.zeros(1), np.zeros(len(places))
    chords = np.abs(np.diff(corners))
    along, units = np.r_[0, chords.cumsum()], np.diff(corners) / chords
    # A corner is rounded within about a metre, so that a long straight does not bulge.
    reach = np.minimum(chords / 2, 1)
    slopes = np.r_[units[0], (units[:-1] + units[1:]) / 2, units[-1]]
    ends = np.stack([along[:-1] + reach * 0.999, along[1:] - reach * 0.999], axis=1)[chords > 2]
    knots = np.r_[along, ends.ravel()]
    values, slopes = np.r_[corners, np.interp(ends.ravel(), along, corners)], np.r_[slopes, units[chords > 2].repeat(2)]
    order = knots.argsort()
    samples = np.interp(np.arange((len(knots) - 1) * _PIECES + 1) / _PIECES, np.arange(len(knots)), knots[order])
    points = CubicHermiteSpline(knots[order], values[order], slopes[order])(samples)
    directions = np.unwrap(np.angle(np.diff(points)))
    # Each point stands twice, before and after the turn that is made there.
    costs = np.stack([np.abs(np.diff(points)), np.r_[np.abs(np.diff(directions)), 0] * _TURN_COST], axis=1)
    efforts = np.r_[0, costs.ravel().cumsum()[:-1]]
    stations = efforts[(2 * order.argsort()[: len(corners)] * _PIECES).clip(max=len(efforts) - 1)]
    return points.repeat(2)[1:-1], directions.repeat(2), efforts, stations[is_new.cumsum() - 1]

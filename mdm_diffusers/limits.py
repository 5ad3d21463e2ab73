"""The limits of a request. Commands check them before they import torch."""

FPS = 20  # of every model, and so of the frames that a request counts
MIN_SECONDS, MIN_LOOP_SECONDS, MAX_SECONDS = 0.05, 0.4, 3600
MAX_SPEED = 7.0  # metres a second: a fit person's sprint
MIN_TEMPO, MAX_TEMPO = 0.25, 4.0  # multiples of the base's pace
MAX_STRENGTH = 2.0  # of a style, either way. Beyond it a body comes apart or leaves the floor.
MAX_GUIDANCE, MAX_STYLE_GUIDANCE = 20.0, 5.0  # likewise
MAX_WAYPOINTS, MAX_TARGETS = 100_000, 200
DEFAULT_SECONDS = 6  # of a motion whose length is neither given nor known

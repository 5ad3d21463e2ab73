"""The limits of a request. Commands check them before they import torch."""

MIN_SECONDS, MIN_LOOP_SECONDS, MAX_SECONDS = 0.05, 0.4, 3600
MAX_SPEED = 7.0  # metres a second: a fit person's sprint
MIN_TEMPO, MAX_TEMPO = 0.25, 4.0  # multiples of the base's pace
MAX_WAYPOINTS = 100_000
DEFAULT_SECONDS = 6  # of a motion whose length is not given

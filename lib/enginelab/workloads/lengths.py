"""Lengths that vary around a mean."""

import random

from enginelab.study.schema import MAX_DEVIATIONS


def drawn(mean: int, stddev: float, rng: random.Random) -> int:
    """Normal, and clipped alike on both sides so that the mean stays the one asked for."""
    reach = min(int(MAX_DEVIATIONS * stddev), mean - 1)
    return mean + max(-reach, min(reach, round(rng.gauss(0, stddev)))) if stddev else mean

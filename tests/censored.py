"""Censored studies for the tests."""

import numpy as np

from pqstats.nuisance.censoring import Censoring
from pqstats.nuisance.follow_up import FollowUp


def by_stage(columns, name):
    return np.array([columns[f"{name}{k}"] for k in (1, 2, 3) if f"{name}{k}" in columns])


def follow_up_of(columns):
    arm = np.nan_to_num((by_stage(columns, "A") + 1) / 2, nan=-1).astype(int)
    return FollowUp(columns["time"], columns["event"], by_stage(columns, "start"), arm)


def censoring_of(columns, horizon, cox=False, weight=None):
    terms = list(by_stage(columns, "z")[:, None]) if cox else None
    return Censoring(follow_up_of(columns), horizon, weight, terms)


def one_stage(time, event, arm=0):
    time = np.asarray(time, dtype=float)
    zeros = np.zeros((1, len(time)), dtype=int)
    return FollowUp(time, np.asarray(event, dtype=bool), 1.0 * zeros, zeros + arm)


def messy(seed, n):
    """Three stages with ties of every kind, skipped stages and late decisions."""
    rng = np.random.default_rng(seed)
    time = rng.integers(0, 14, n).astype(float)
    start = np.vstack([np.zeros(n), np.sort(rng.integers(0, 13, (2, n)), axis=0)])
    start[1:][(start[1:] > time) | (rng.random((2, n)) < 0.25)] = np.nan
    arm = np.where(np.isnan(start), -1, rng.integers(2, size=(3, n)))
    return FollowUp(time, rng.random(n) < 0.5, start, arm)

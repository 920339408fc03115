"""Candidates for cropped copies: B-scans in which several landmarks match at one offset."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from octdl.imaging.fingerprint import FLIPS

_BANDS = 16
_MAX_DIFFERING_BITS = 12  # of a pattern's 64
_MIN_VOTES = 2
_MAX_CANDIDATES = 3  # for one B-scan


def crop_candidates(landmarks: np.ndarray, shapes: np.ndarray, owner: np.ndarray) -> pd.DataFrame:
    """Indices `a` and `b` with different owners, and where `b` lies in `a` after its `flip`.

    `landmarks` is `[scan, landmark]`. The place is `top` and `left`, and `votes` is how many
    landmarks agree on it.
    """
    scan, _ = found = np.nonzero(landmarks["pattern"])
    marks = landmarks[found]
    pairs = np.hstack([np.empty((2, 0), int), *_alike(marks["pattern"], owner[scan])])
    first, second = np.divmod(np.unique(pairs.min(0) * len(marks) + pairs.max(0)), len(marks) or 1)
    places = np.column_stack([marks["row"], marks["column"]])
    mirrored = shapes[scan[second]] - 1 - places[second]
    matches = []
    for flip, axes in enumerate(FLIPS):
        top, left = (places[first] - np.where(np.isin([0, 1], axes), mirrored, places[second])).T
        columns = {"a": scan[first], "b": scan[second], "flip": flip, "top": top, "left": left}
        matches.append(pd.DataFrame(columns))
    votes = pd.concat(matches).value_counts().rename("votes").reset_index()
    best = votes[votes["votes"] >= _MIN_VOTES].drop_duplicates(["a", "b"])
    rank = np.minimum(best.groupby("a").cumcount(), best.groupby("b").cumcount())
    return best[rank < _MAX_CANDIDATES]


def _alike(patterns: np.ndarray, owners: np.ndarray) -> Iterator[np.ndarray]:
    """`[2, pair]` for each band of random bits, among patterns that agree on all of the band."""
    rng, index_bits = np.random.default_rng(0), np.uint64(len(patterns).bit_length())
    for _ in range(_BANDS):
        mask = np.uint64(sum(1 << bit for bit in rng.choice(64, int(index_bits), False).tolist()))
        # Sorting a hash with the index in its low bits is several times as fast as argsort.
        hashes = (patterns & mask) * np.uint64(0x9E3779B97F4A7C15) >> index_bits << index_bits
        keys = np.sort(hashes | np.arange(len(patterns), dtype=np.uint64))
        buckets = keys >> index_bits
        order = (keys - (buckets << index_bits)).astype(np.int64)
        ordered = patterns[order]
        for gap in (1, 2, 3):
            is_near = np.bitwise_count(ordered[:-gap] ^ ordered[gap:]) <= _MAX_DIFFERING_BITS
            a, b = order[:-gap][is_near], order[gap:][is_near]
            yield np.stack([a, b])[:, owners[a] != owners[b]]

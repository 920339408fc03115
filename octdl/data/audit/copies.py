"""Finding the B-scans that are copies of each other, in time that grows about linearly.

Fingerprints or landmarks that agree on some random bits give candidates,
and the pixels then decide.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from octdl.data.audit.crops import crop_candidates
from octdl.data.scans.bscan import BLANK, Bscan
from octdl.imaging.fingerprint import FLIPS, SIDE, flip_masks, likeness, overlap, trimmed_to_match
from octdl.progress import in_parallel

_BANDS = 128
_LOWEST_FREQUENCY = 4
_MAX_DIFFERING_BITS = 0.3
_MAX_CANDIDATES = 3  # for one B-scan, and for one pair of files
_MIN_OVERLAP = 0.25  # of the smaller B-scan, so that a console's inset is not enough
# Two patients share no speckle, but one patient's neighbouring frames share much of it.
_MIN_LIKENESS = {"two patients": 0.6, "one patient": 0.88, "one volume": 0.97}


def find_copies(scans: pd.DataFrame, bscans: Sequence[Bscan], quality: np.ndarray) -> pd.DataFrame:
    """Pairs of rows, `first` and `second`, with one picture under two patients or two labels.

    Equal files count whatever they are under. Of many copies, enough pairs to link them are given.
    `quality` has each B-scan's record.
    """
    rows = np.flatnonzero([bscan.flaw != BLANK for bscan in bscans])
    owner = scans.groupby(["patient", "label"]).ngroup().to_numpy()
    source = scans.groupby(["path", "patient", "label"]).ngroup().to_numpy()
    pairs = pd.DataFrame(
        _candidates(quality["fingerprint"][rows], owner[rows]),
        columns=["a", "b", "distance", "flip"],
    )
    a, b = rows[pairs["a"]], rows[pairs["b"]]
    a, b = np.where(source[a] < source[b], [a, b], [b, a])
    pairs = pairs.assign(first=a, second=b).sort_values("distance", kind="stable")
    pairs = pairs.groupby([source[pairs["first"]], source[pairs["second"]]]).head(_MAX_CANDIDATES)
    patient, volume, path = (scans[name].to_numpy() for name in ("patient", "volume", "path"))

    shapes = np.array([bscans[row].volume.shape[1:] for row in rows.tolist()]).reshape(-1, 2)
    crops = crop_candidates(quality["landmarks"][rows], shapes, owner[rows])
    crops = crops.assign(first=rows[crops["a"]], second=rows[crops["b"]])
    crops = crops.groupby([source[crops["first"]], source[crops["second"]]]).head(_MAX_CANDIDATES)

    def is_copy(pair: Sequence[int]) -> bool:
        a, b, flip, *offset = pair
        first, second = bscans[a], bscans[b]
        if path[a] == path[b] and first.frame == second.frame:  # two parts of one frame
            return False
        kind = "one volume" if volume[a] == volume[b] else "one patient"
        least = _MIN_LIKENESS[kind if patient[a] == patient[b] else "two patients"]
        frames = first.volume.pixels()[first.frame], second.volume.pixels()[second.frame]
        return _look_alike(frames[0], np.flip(frames[1], FLIPS[flip]), offset, least)

    found = [_equal_files(rows, bscans, path)]
    for candidates, place in ((pairs, []), (crops, ["top", "left"])):
        described = candidates[["first", "second", "flip", *place]].to_numpy().tolist()
        confirmed = np.array(in_parallel(is_copy, described), bool)
        found.append(candidates.loc[confirmed, ["first", "second"]])
    copies = pd.concat(found, ignore_index=True)
    sources = pd.DataFrame(np.sort(source[copies.to_numpy()], axis=1))
    return copies[~sources.duplicated()].sort_values(["first", "second"], ignore_index=True)


def _look_alike(first: np.ndarray, second: np.ndarray, offset: list[int], least: float) -> bool:
    """Where they overlap at `offset`, or else as wholes that one may have lost a margin of."""
    if offset:
        shared = overlap(first, second, offset)
        is_large = shared[0].size >= _MIN_OVERLAP * min(first.size, second.size)
        return is_large and likeness(*shared) >= least
    if likeness(first, second) >= least:
        return True
    return (trimmed := trimmed_to_match(first, second)) is not None and likeness(*trimmed) >= least


def _equal_files(rows: np.ndarray, bscans: Sequence[Bscan], path: np.ndarray) -> pd.DataFrame:
    """These need no texture to be told."""
    frames = pd.DataFrame(
        [(bscans[row].stored.digest, bscans[row].frame, row) for row in rows],
        columns=["digest", "frame", "second"],
    ).astype({"second": int})
    frames["first"] = frames.groupby(["digest", "frame"])["second"].transform("first")
    return frames.loc[path[frames["first"]] != path[frames["second"]], ["first", "second"]]


def _candidates(prints: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Rows of two indices with different owners, their distance, and the flip that gives it."""
    textured = np.flatnonzero(prints.any(axis=1))
    _, first, group = np.unique(
        prints[textured].view(f"V{prints.shape[1]}").ravel(), return_index=True, return_inverse=True
    )
    # Equal fingerprints are paired with the first of them, which then stands for them all.
    leaders = textured[first]
    foreign = owner[textured] != owner[leaders[group]]
    owners = owner[leaders]
    owners[group[foreign]] = -1 - group[foreign]
    near = [leaders[pair] for pair in _near_pairs(prints[leaders], owners)]
    a, b = np.hstack([[leaders[group[foreign]], textured[foreign]], *near])
    a, b = np.divmod(np.unique(np.minimum(a, b) * len(prints) + np.maximum(a, b)), len(prints) or 1)

    words, masks = prints.view(np.uint64), flip_masks().view(np.uint64)
    distances = np.array([np.bitwise_count(words[a] ^ words[b] ^ x).sum(1, int) for x in masks])
    table = np.column_stack([a, b, distances.min(axis=0), distances.argmin(axis=0)])
    table = table[table[:, 2].argsort(kind="stable")]
    ends = pd.Series(table[:, :2].ravel())
    places = ends.groupby(ends).cumcount().to_numpy().reshape(-1, 2)
    closest = places.min(axis=1, initial=_MAX_CANDIDATES) < _MAX_CANDIDATES
    # However many equal ones a leader has, each of its nearest others stays.
    return table[closest | (owners[group][np.searchsorted(textured, table[:, :2])] < 0).any(axis=1)]


def _near_pairs(prints: np.ndarray, owners: np.ndarray) -> Iterator[np.ndarray]:
    """`[2, pair]` for each band of random bits, of the even frequencies, which no flip changes."""
    if len(prints) < 2:
        return
    even = slice(_LOWEST_FREQUENCY, None, 2)
    bits = np.unpackbits(prints, axis=1).reshape(-1, SIDE, SIDE)[:, even, even]
    bits = np.ascontiguousarray(bits.reshape(len(prints), -1).T)
    packed = np.packbits(np.pad(bits, ((0, -len(bits) % 64), (0, 0))), axis=0)
    words = np.ascontiguousarray(packed.T).view(np.uint64)
    rng, width = np.random.default_rng(0), len(prints).bit_length()
    for _ in range(_BANDS):
        keys = np.zeros(len(prints), np.int64)
        for bit in rng.choice(len(bits), width, replace=False):
            keys = keys << 1 | bits[bit]
        order = (keys + rng.random(len(keys))).argsort()
        for gap in (1, 2):
            a, b = order[:-gap], order[gap:]
            a, b = pair = np.stack([a, b])[:, (keys[a] == keys[b]) & (owners[a] != owners[b])]
            differing = np.bitwise_count(words[a] ^ words[b]).sum(axis=1)
            yield pair[:, differing <= _MAX_DIFFERING_BITS * len(bits)]

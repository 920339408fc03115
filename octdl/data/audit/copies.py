"""Find the B-scans that are copies of each other, in about linear time.

Locality-sensitive hashing of fingerprints and landmarks gives candidates, and the pixels decide.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from octdl.data.scans.bscan import BLANK, Bscan
from octdl.imaging.fingerprint import FLIPS, SIDE, flip_masks, overlap, similarity, trim_to_match
from octdl.progress import in_parallel

_FINGERPRINT_BANDS, _LANDMARK_BANDS = 128, 16
_LOWEST_FREQUENCY = 4
_MAX_DIFFERING_BITS = 0.3
_MAX_PATTERN_DISTANCE = 12  # matching landmarks differ in at most this many of 64 bits
_MIN_VOTES = 2
_MAX_CANDIDATES = 3  # the limit holds per B-scan and per pair of files
_MIN_OVERLAP = 0.25  # this share of the smaller B-scan must overlap; a console's inset is less
# Two patients share no speckle, but one patient's neighbouring frames share much of it.
_MIN_SIMILARITY = {"two patients": 0.6, "one patient": 0.88, "one volume": 0.97}


def find_copies(scans: pd.DataFrame, bscans: Sequence[Bscan], quality: np.ndarray) -> pd.DataFrame:
    """Return pairs of rows, `first` and `second`, with one picture under two patients or labels.

    Identical files are reported even under one patient and label. A group of many copies gets
    enough pairs to link them all. `quality` holds each B-scan's `QUALITY` record.
    """
    rows = np.flatnonzero([bscan.flaw != BLANK for bscan in bscans])
    owner = scans.groupby(["patient", "label"]).ngroup().to_numpy()
    source = scans.groupby(["path", "patient", "label"]).ngroup().to_numpy()
    matches = _fingerprint_candidates(quality["fingerprint"][rows], owner[rows])
    pairs = pd.DataFrame(matches, columns=["a", "b", "distance", "flip"])
    a, b = rows[pairs["a"]], rows[pairs["b"]]
    a, b = np.where(source[a] < source[b], [a, b], [b, a])
    pairs = pairs.assign(first=a, second=b).sort_values("distance", kind="stable")
    pairs = pairs.groupby([source[pairs["first"]], source[pairs["second"]]]).head(_MAX_CANDIDATES)
    patient, volume, path = (scans[name].to_numpy() for name in ("patient", "volume", "path"))

    shapes = np.array([bscans[row].volume.shape[1:] for row in rows.tolist()]).reshape(-1, 2)
    crops = _crop_candidates(quality["landmarks"][rows], shapes, owner[rows])
    crops = crops.assign(first=rows[crops["a"]], second=rows[crops["b"]])
    crops = crops.groupby([source[crops["first"]], source[crops["second"]]]).head(_MAX_CANDIDATES)

    def is_copy(pair: Sequence[int]) -> bool:
        a, b, flip, *offset = pair
        first, second = bscans[a], bscans[b]
        if path[a] == path[b] and first.frame == second.frame:  # they are two parts of one frame
            return False
        kind = "one volume" if volume[a] == volume[b] else "one patient"
        threshold = _MIN_SIMILARITY[kind if patient[a] == patient[b] else "two patients"]
        frames = first.volume.pixels()[first.frame], second.volume.pixels()[second.frame]
        return _is_similar(frames[0], np.flip(frames[1], FLIPS[flip]), offset, threshold)

    found = [_equal_files(rows, bscans, path)]
    for candidates, place in ((pairs, []), (crops, ["top", "left"])):
        arguments = candidates[["first", "second", "flip", *place]].to_numpy().tolist()
        confirmed = np.array(in_parallel(is_copy, arguments), bool)
        found.append(candidates.loc[confirmed, ["first", "second"]])
    copies = pd.concat(found, ignore_index=True)
    sources = pd.DataFrame(np.sort(source[copies.to_numpy()], axis=1))
    return copies[~sources.duplicated()].sort_values(["first", "second"], ignore_index=True)


def _is_similar(first: np.ndarray, second: np.ndarray, offset: list[int], threshold: float) -> bool:
    """Compare the overlap at `offset`, or without one the whole scans, allowing a lost margin."""
    if offset:
        shared = overlap(first, second, offset)
        is_large = shared[0].size >= _MIN_OVERLAP * min(first.size, second.size)
        return is_large and similarity(*shared) >= threshold
    if similarity(first, second) >= threshold:
        return True
    trimmed = trim_to_match(first, second)
    return trimmed is not None and similarity(*trimmed) >= threshold


def _equal_files(rows: np.ndarray, bscans: Sequence[Bscan], path: np.ndarray) -> pd.DataFrame:
    """Pair the frames of files with identical content, which works even without texture."""
    records = [(bscans[row].stored.digest, bscans[row].frame, row) for row in rows]
    frames = pd.DataFrame(records, columns=["digest", "frame", "second"]).astype({"second": int})
    frames["first"] = frames.groupby(["digest", "frame"])["second"].transform("first")
    return frames.loc[path[frames["first"]] != path[frames["second"]], ["first", "second"]]


def _fingerprint_candidates(prints: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Return rows of two indices with different owners, their distance, and the best flip."""
    textured = np.flatnonzero(prints.any(axis=1))
    as_bytes = prints[textured].view(f"V{prints.shape[1]}").ravel()
    _, first, group = np.unique(as_bytes, return_index=True, return_inverse=True)
    # Equal fingerprints are paired with the first of them, which then stands for them all.
    firsts = textured[first]
    foreign = owner[textured] != owner[firsts[group]]
    owners = owner[firsts]
    owners[group[foreign]] = -1 - group[foreign]
    near = [firsts[pair] for pair in _fingerprint_pairs(prints[firsts], owners)]
    a, b = np.hstack([[firsts[group[foreign]], textured[foreign]], *near])
    a, b = np.divmod(np.unique(np.minimum(a, b) * len(prints) + np.maximum(a, b)), len(prints) or 1)

    words, masks = prints.view(np.uint64), flip_masks().view(np.uint64)
    distances = np.array([np.bitwise_count(words[a] ^ words[b] ^ x).sum(1, int) for x in masks])
    table = np.column_stack([a, b, distances.min(axis=0), distances.argmin(axis=0)])
    table = table[table[:, 2].argsort(kind="stable")]
    ends = pd.Series(table[:, :2].ravel())
    places = ends.groupby(ends).cumcount().to_numpy().reshape(-1, 2)
    closest = places.min(axis=1, initial=_MAX_CANDIDATES) < _MAX_CANDIDATES
    # A fingerprint that several owners share keeps all its pairs, however many there are.
    return table[closest | (owners[group][np.searchsorted(textured, table[:, :2])] < 0).any(axis=1)]


def _fingerprint_pairs(prints: np.ndarray, owners: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `[2, pair]` for each band of random even-frequency bits, which no flip changes."""
    if len(prints) < 2:
        return
    even = slice(_LOWEST_FREQUENCY, None, 2)
    bits = np.unpackbits(prints, axis=1).reshape(-1, SIDE, SIDE)[:, even, even]
    bits = np.ascontiguousarray(bits.reshape(len(prints), -1).T)
    packed = np.packbits(np.pad(bits, ((0, -len(bits) % 64), (0, 0))), axis=0)
    words = np.ascontiguousarray(packed.T).view(np.uint64)
    rng, width = np.random.default_rng(0), len(prints).bit_length()
    for _ in range(_FINGERPRINT_BANDS):
        keys = np.zeros(len(prints), np.int64)
        for bit in rng.choice(len(bits), width, replace=False):
            keys = keys << 1 | bits[bit]
        order = (keys + rng.random(len(keys))).argsort()
        for gap in (1, 2):
            a, b = order[:-gap], order[gap:]
            a, b = pair = np.stack([a, b])[:, (keys[a] == keys[b]) & (owners[a] != owners[b])]
            differing = np.bitwise_count(words[a] ^ words[b]).sum(axis=1)
            yield pair[:, differing <= _MAX_DIFFERING_BITS * len(bits)]


def _crop_candidates(landmarks: np.ndarray, shapes: np.ndarray, owner: np.ndarray) -> pd.DataFrame:
    """Find possible crops: pairs with different owners whose landmarks match at one offset.

    `landmarks` is `[scan, landmark]`. In the result, scan `b` after its `flip` lies at `top` and
    `left` in scan `a`, and `votes` landmarks agree on that.
    """
    scan, _ = found = np.nonzero(landmarks["pattern"])
    marks = landmarks[found]
    pairs = np.hstack([np.empty((2, 0), int), *_landmark_pairs(marks["pattern"], owner[scan])])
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


def _landmark_pairs(patterns: np.ndarray, owners: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `[2, pair]` for each band of random bits, of patterns that agree on the whole band."""
    rng, index_bits = np.random.default_rng(0), np.uint64(len(patterns).bit_length())
    for _ in range(_LANDMARK_BANDS):
        mask = np.uint64(sum(1 << bit for bit in rng.choice(64, int(index_bits), False).tolist()))
        # Sorting a hash with the index in its low bits is several times as fast as argsort.
        hashes = (patterns & mask) * np.uint64(0x9E3779B97F4A7C15) >> index_bits << index_bits
        keys = np.sort(hashes | np.arange(len(patterns), dtype=np.uint64))
        buckets = keys >> index_bits
        order = (keys - (buckets << index_bits)).astype(np.int64)
        ordered = patterns[order]
        for gap in (1, 2, 3):
            is_near = np.bitwise_count(ordered[:-gap] ^ ordered[gap:]) <= _MAX_PATTERN_DISTANCE
            a, b = order[:-gap][is_near], order[gap:][is_near]
            yield np.stack([a, b])[:, owners[a] != owners[b]]

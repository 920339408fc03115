"""ADASYN: synthetic rows for the smaller class, most where it borders on the larger one."""

import numpy as np

_BLOCK_ROWS = 1024  # this bounds the size of the distance matrix
_MAX_SEEDS = 5000  # this cap, above the paper's data size, keeps the search linear in the rows


def synthetic_rows(
    x: np.ndarray, y: np.ndarray, neighbours: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return synthetic rows that balance the classes of `y`, and their parents `[row, 2]`."""
    minority = bool(2 * y.sum() < len(y))
    members = np.flatnonzero(y == minority)
    wanted = len(y) - 2 * len(members)
    if not wanted or len(members) == 1:
        return x[members[:1].repeat(wanted)], np.full((wanted, 2), members[0])
    seeds = members
    if len(members) > _MAX_SEEDS:
        seeds = rng.choice(members, _MAX_SEEDS, replace=False)
    among_all, among_members = nearest_neighbours(x, seeds, members, neighbours)
    weights = np.mean(y[among_all] != minority, axis=1)
    weights = weights if weights.any() else np.ones(len(seeds))
    # Rounding the running total gives exactly the number wanted.
    counts = np.diff(np.round(weights.cumsum() / weights.sum() * wanted), prepend=0).astype(int)
    drawn = np.arange(len(seeds)).repeat(counts)
    partners = among_members[drawn, rng.integers(among_members.shape[1], size=wanted)]
    start, rows = x[seeds[drawn]], x[partners]
    rows -= start
    rows *= rng.random((wanted, 1)).astype(x.dtype)
    rows += start
    return rows, np.column_stack([seeds[drawn], partners])


def nearest_neighbours(
    x: np.ndarray, seeds: np.ndarray, members: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each seed's nearest other rows, among all rows and among the `members`.

    One pass over the distances serves both.
    """
    half_norms = np.einsum("ij,ij->i", x, x) / 2
    among_all, among_members = [], []
    for start in range(0, len(seeds), _BLOCK_ROWS):
        block = seeds[start : start + _BLOCK_ROWS]
        distances = half_norms - x[block] @ x.T  # these rank as the Euclidean distances do
        distances[np.arange(len(block)), block] = np.inf
        nearest = _smallest(distances[:, members], min(count, len(members) - 1))
        among_members.append(members[nearest])
        among_all.append(_smallest(distances, min(count, len(x) - 1)))
    return np.concatenate(among_all), np.concatenate(among_members)


def _smallest(distances: np.ndarray, count: int) -> np.ndarray:
    """Return the columns of each row's smallest values, and overwrite those values."""
    columns = np.empty((len(distances), count), int)
    for rank in range(count):
        columns[:, rank] = distances.argmin(axis=1)
        distances[np.arange(len(distances)), columns[:, rank]] = np.inf
    return columns

"""Feature ranking by minimum redundancy and maximum relevance.

Each feature is held as one bit set per quantile bin, so a joint histogram is a few thousand
population counts rather than a pass over the rows.
"""

from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

_BINS = 10
_NO_INFORMATION = 1e-12


def mrmr(columns: np.ndarray, labels: np.ndarray, share: float) -> np.ndarray:
    """Rank `columns[feature, row]`, and return the first that hold `share` of the predictor score.

    Each has the highest ratio of its mutual information with the two-class `labels` to its mean
    mutual information with those before it. A feature's predictor score is its mutual information
    with the labels, less what chance alone gives.
    """
    rows = len(labels)
    n_log_n = np.arange(rows + 1) * np.log(np.maximum(np.arange(rows + 1), 1))
    bits, counts = _bit_sets(columns, quantile_edges(columns))
    label_row = labels[None].astype(columns.dtype)
    label_bits, label_counts = _bit_sets(label_row, np.zeros((1, 1), columns.dtype))
    return _select(bits, counts, label_bits[0], label_counts[0], n_log_n, share)


def quantile_edges(columns: np.ndarray) -> np.ndarray:
    """Return bin edges `[feature, edge]`. A value's bin is the number of edges that it exceeds."""
    # The value just below an interpolated quantile divides the rows as that quantile does.
    return np.sort(columns, axis=1)[:, (columns.shape[1] - 1) * np.arange(1, _BINS) // _BINS]


def _emit_popcount(context: Any, word: Any) -> Any:
    return types.int64(word), lambda _, builder, signature, arguments: builder.ctpop(arguments[0])


_popcount: Any = intrinsic(_emit_popcount)


@njit(cache=True, nogil=True)
def _bit_sets(columns: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, per feature and edge, the rows above that edge as a bit set, and their count."""
    features, rows = columns.shape
    words = -(-rows // 2048) * 32  # rounding up leaves the vectorised loops no remainder
    bits = np.zeros((features, edges.shape[1], words), np.uint64)
    counts = np.zeros((features, edges.shape[1]), np.int64)
    values = np.full(words * 64, -np.inf, columns.dtype)
    for feature in range(features):
        for row in range(rows):
            values[row] = columns[feature, row]
        for index in range(edges.shape[1]):
            edge = edges[feature, index]
            for word in range(words):
                packed = np.uint64(0)
                for bit in range(64):
                    packed |= np.uint64(values[word * 64 + bit] > edge) << np.uint64(bit)
                bits[feature, index, word] = packed
                counts[feature, index] += _popcount(packed)
    return bits, counts


@njit(cache=True, nogil=True)
def _mutual_info(
    a: np.ndarray, a_counts: np.ndarray, b: np.ndarray, b_counts: np.ndarray, n_log_n: np.ndarray
) -> float:
    """Return the mutual information of two features, in nats."""
    rows = len(n_log_n) - 1
    above = np.zeros((len(a) + 2, len(b) + 2), np.int64)  # [i, j] counts rows in bins ≥ i and ≥ j
    above[0, 0] = rows
    for j in range(len(b)):
        above[0, j + 1] = b_counts[j]
    for i in range(len(a)):
        above[i + 1, 0] = a_counts[i]
        for j in range(len(b)):
            shared = 0
            for word in range(a.shape[1]):
                shared += _popcount(a[i, word] & b[j, word])
            above[i + 1, j + 1] = shared
    total = n_log_n[rows]
    for j in range(len(b) + 1):
        total -= n_log_n[above[0, j] - above[0, j + 1]]
    for i in range(len(a) + 1):
        total -= n_log_n[above[i, 0] - above[i + 1, 0]]
        for j in range(len(b) + 1):
            total += n_log_n[above[i, j] - above[i + 1, j] - above[i, j + 1] + above[i + 1, j + 1]]
    return total / rows if total > _NO_INFORMATION * rows else 0.0


@njit(cache=True, nogil=True)
def _select(
    bits: np.ndarray,
    counts: np.ndarray,
    label_bits: np.ndarray,
    label_counts: np.ndarray,
    n_log_n: np.ndarray,
    share: float,
) -> np.ndarray:
    """Select greedily. Redundancy only grows, so it is updated only while a feature can win."""
    features = len(bits)
    relevance = np.empty(features)
    for f in range(features):
        relevance[f] = _mutual_info(bits[f], counts[f], label_bits, label_counts, n_log_n)
    redundancy, compared = np.full(features, _NO_INFORMATION), np.zeros(features, np.int64)
    scores = np.maximum(relevance - (_BINS - 1) / (2 * (len(n_log_n) - 1)), 0)
    chosen, wanted = np.empty(features, np.int64), share * scores.sum()
    for step in range(features):
        best, best_ratio = -1, -1.0
        for f in np.argsort(-relevance / redundancy, kind="mergesort"):
            while compared[f] < step and relevance[f] / redundancy[f] > best_ratio:
                g = chosen[compared[f]]
                redundancy[f] += _mutual_info(bits[f], counts[f], bits[g], counts[g], n_log_n)
                compared[f] += 1
            if relevance[f] >= 0 and relevance[f] / redundancy[f] > best_ratio:
                best, best_ratio = f, relevance[f] / redundancy[f]
        chosen[step], relevance[best] = best, -np.inf
        wanted -= scores[best]
        if wanted <= _NO_INFORMATION:
            return chosen[: step + 1]
    return chosen

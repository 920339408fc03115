"""The tuned features as a plain loop over scikit-image, SciPy and scikit-learn.

The feature benchmark times these, and the tests check octdl's values against them.
"""

import numpy as np
from scipy import stats
from skimage.feature import graycomatrix, graycoprops
from skimage.measure import block_reduce
from sklearn.cluster import KMeans


def shape_moments(values):
    if np.ptp(values) <= 1e-12 * np.abs(values).max():
        return 0.0, 0.0
    return stats.skew(values), stats.kurtosis(values, fisher=False)


def nine_statistics(values):
    values = np.ravel(values)
    (skewness, kurtosis), low, high = shape_moments(values), values.min(), values.max()
    mode = low
    if kurtosis:
        bins = np.minimum(((values - low) / (high - low) * 32).astype(int), 31)
        mode += (np.bincount(bins).argmax() + 0.5) * (high - low) / 32
    spread = values.std(), values.var()
    return [values.mean(), *spread, skewness, np.median(values), kurtosis, low, mode, high]


def morphology(image, regions=2):
    values = image[~np.isnan(image)].astype(np.float64)
    starts = np.percentile(values, 100 * (2 * np.arange(regions) + 1) / (2 * regions))
    kmeans = KMeans(regions, init=starts[:, None], n_init=1, tol=0).fit(values[:, None])
    features = []
    for region in np.argsort(-kmeans.cluster_centers_.ravel()):
        inside = values[kmeans.labels_ == region]
        features += [inside.mean(), inside.std(), *shape_moments(inside), inside.size / values.size]
    return np.array(features)


def glcm(tile):
    levels = np.clip(tile * 8, 0, 7).astype(np.uint8)
    # scikit-image's angles turn the other way, and its diagonal distances are Euclidean.
    matrices = np.empty((8, 8, 3, 4))
    for columns, angles, stretch in (([0, 2], [0, 2], 1), ([1, 3], [3, 1], np.sqrt(2))):
        matrices[..., columns] = graycomatrix(
            levels, stretch * np.array([3, 5, 9]), np.pi / 4 * np.array(angles), 8, True, True
        )
    gaps = np.abs(np.subtract.outer(np.arange(8), np.arange(8)))[..., None, None]
    properties = [graycoprops(matrices, name) for name in ("contrast", "correlation", "ASM")]
    properties = np.stack([*properties, (matrices / (1 + gaps)).sum(axis=(0, 1))], axis=-1)
    return np.concatenate([properties, properties.mean(axis=1, keepdims=True)], axis=1).ravel()


def fractal(tile):
    sides = np.array([1, 2, 4, 8, 16])
    counts = np.array([block_reduce(tile >= tile.mean(), int(r), np.max).sum() for r in sides])
    filled = np.ceil(tile.shape[0] / sides) * np.ceil(tile.shape[1] / sides)
    return nine_statistics(
        2 * np.log2(counts[:-1] / counts[1:]) / np.log2(filled[:-1] / filled[1:])
    )


def tile_features(band, dynamic_range_db=50):
    versions = []
    for image in (band, 10 ** (band * dynamic_range_db / 10)):
        brightest = np.sort(image, axis=None)[-int(np.ceil(image.size / 10)) :]
        versions.append((image - image.min()) / (brightest.mean() - image.min()))
    features = []
    for width in (11, 22):
        places = [
            np.s_[top : top + 11, left : left + width]
            for top in range(0, band.shape[0] - 10, 11)
            for left in range(0, band.shape[1] - width + 1, width)
        ]
        means = np.array([versions[0][place].mean() for place in places])
        kept = np.flatnonzero(means > means.mean() + means.std()).tolist() or [means.argmax()]
        for image in versions:
            tiles = (image[places[index]] for index in kept)
            rows = np.array([[*nine_statistics(x), *glcm(x), *fractal(x)] for x in tiles])
            for column in rows.T:
                features += [
                    *nine_statistics(column),
                    np.subtract(*np.percentile(column, [75, 25])),
                ]
    return np.array(features)

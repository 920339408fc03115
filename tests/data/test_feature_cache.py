from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import stored

from octdl.data.scans import feature_cache
from octdl.data.scans.feature_cache import FeatureCache


@pytest.mark.parametrize("seed", range(3))
def test_any_subsets_in_any_order_compute_each_scan_once(phantom, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(feature_cache, "_FRAMES_PER_FILE", 2)
    whole = stored(phantom, tmp_path).scans[:12]
    scans, computed = [*whole, *(replace(x, columns=slice(3, 40)) for x in whole)], []

    def features_of(scan):
        computed.append(scan.source)
        return pd.Series({"mean": scan.pixels().mean(), "width": scan.width})

    rng = np.random.default_rng(seed)
    for count in (5, 12, 40):
        drawn = [scans[row] for row in rng.integers(len(scans), size=count)]
        table = FeatureCache("recipe", features_of).table(drawn)
        assert list(table) == ["mean", "width"]
        np.testing.assert_allclose(table, [(x.pixels().mean(), x.width) for x in drawn], rtol=1e-6)
    assert len(computed) == len(set(computed))
    assert len(list(tmp_path.glob("features-*/*.npy"))) < len(computed)

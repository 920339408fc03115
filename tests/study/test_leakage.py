import numpy as np
import pandas as pd
from helpers import QUICK_RESNET

import octdl
from octdl.data.simulate import simulate


def test_shuffled_labels_give_chance_by_patient_and_far_more_by_bscan(tmp_path):
    table_file = simulate(tmp_path, patients=12, frames=12, depth_px=64, width_px=64, seed=1)
    table = pd.read_csv(table_file)
    patients, rng = table["patient"].unique(), np.random.default_rng(0)
    able_to_memorise = [
        *QUICK_RESNET,
        "method.roi.count=1",
        "method.input_size=[16,16]",
        "method.batch_size=16",
        "method.dropout=0",
        "method.plateau=null",
        "trainer.max_epochs=25",
    ]
    results = []
    for shuffle in range(5):
        labels = dict(zip(patients, rng.permutation(["a", "b"] * 6), strict=True))
        table.assign(label=table["patient"].map(labels)).to_csv(table_file, index=False)
        out = tmp_path / f"study{shuffle}"
        octdl.train(table_file, out, able_to_memorise)
        study = octdl.train(table_file, out, [*able_to_memorise, "split.by=bscan", "fold=0"])
        results.append(study.metrics.query("level == 'bscan' and metric == 'balanced_accuracy'"))
    accuracy = pd.concat(results).groupby(["protocol", "leaky"])["value"].mean()
    assert abs(accuracy["patient_kfold3", False] - 0.5) < 0.13  # two standard errors of 60 patients
    assert accuracy["bscan_kfold3", True] > 0.85

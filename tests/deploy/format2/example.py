"""From a raw frame to the decision, without PyTorch: python example.py SCAN [SCANNER]"""

import sys
from pathlib import Path

import octdl

model = octdl.load_model(Path(__file__).parent)  # a network runs in ONNX Runtime
scanner = "".join(sys.argv[2:])
probabilities = model.predict(sys.argv[1], scanner=scanner)  # or an array [depth, width]
for row, decision in zip(probabilities, model.decide(probabilities), strict=True):
    print(decision or "unscored", dict(zip(model.classes, row.round(4).tolist(), strict=True)))

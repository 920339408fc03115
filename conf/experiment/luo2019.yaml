# @package _global_
# Train on 500 random B-scans per class and test on the rest. Patients are on both sides.
defaults:
  - override /method: contours
  - override /published: ${method}

report_level: bscan

data:
  surface: {rule: otsu}

split:
  by: bscan
  scheme: holdout
  folds: 1
  train_per_class: 500
  val_fraction: 0

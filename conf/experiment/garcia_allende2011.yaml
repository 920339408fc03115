# @package _global_
# The paper's protocol B: leave one patient out.
# For its leaky protocol A, add split.by=bscan split.scheme=kfold.
defaults:
  - override /method: morphology
  - override /published: ${method}

report_level: bscan

data:
  surface: {rule: otsu}

split:
  scheme: leave_one_out
  folds: 3
  val_fraction: 0

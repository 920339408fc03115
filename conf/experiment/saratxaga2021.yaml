# @package _global_
# Six random 80/10/10 splits by lesion. A patient can be on both sides.
defaults:
  - override /method: xception
  - override /published: ${method}

report_level: bscan

data:
  surface: {rule: otsu}

split:
  by: area
  scheme: holdout
  folds: 6
  test_fraction: 0.1
  val_fraction: 0.111

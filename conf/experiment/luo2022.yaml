# @package _global_
# One split by area in the proportions 48/11/19. A patient can be on both sides.
defaults:
  - override /method: resnet
  - override /published: ${method}

report_level: bscan

data:
  surface: {rule: otsu}

split:
  by: area
  scheme: holdout
  folds: 1
  test_fraction: 0.244
  val_fraction: 0.186
  test_scanner: catheter  # if the table has several scanners
  validate_on_all: true

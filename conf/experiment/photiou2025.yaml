# @package _global_
# Every fifth B-scan, leaving one patient out.
defaults:
  - override /method: scores
  - override /published: ${method}

report_level: area

data:
  surface: {rule: otsu}
  frame_step: 5

split:
  scheme: leave_one_out
  val_fraction: 0

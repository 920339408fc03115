# @package _global_
# auto with one view of each scan, and half the epochs
defaults:
  - auto
  - _self_

method:
  views: 1

trainer:
  max_epochs: 12

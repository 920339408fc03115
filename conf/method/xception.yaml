# @package _global_
# Saratxaga et al. (2021), doi:10.3390/app11073119
defaults:
  - /roi: window
  - _self_

method:
  _target_: octdl.methods.xception.Xception
  backbone: legacy_xception  # a timm name, hf-hub:NAME, or your own MODULE.FUNCTION
  pretrained: true
  weights: null     # a local file or an exported model to start from instead of a download
  input_size: null  # square side; null is 299, or the one size that a backbone accepts
  intensity_range: extremes  # or percentiles, of the training scans: black and white
  flip: true
  balance: oversample  # oversample, weights or none
  tta_draws: 10
  batch_size: 24
  learning_rate: 1.0e-4
  l2: 0.0
  patience: 20  # epochs without a lower validation loss before training stops
  plateau: null

trainer:
  max_epochs: 100

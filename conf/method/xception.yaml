# @package _global_
# Saratxaga et al. (2021), doi:10.3390/app11073119
defaults:
  - /roi: window
  - _self_

method:
  _target_: octdl.methods.xception.Xception
  backbone: legacy_xception  # a timm name, hf-hub:NAME, or your own MODULE.FUNCTION
  roi:
    min_width_share: 0.6
  pretrained: true
  weights: null     # a local file or an exported model to start from instead of a download
  input_size: native  # square side; native is the backbone's, and null is 299 if it accepts that
  intensity_range: extremes  # or percentiles, of the training scans: black and white
  flip: true
  balance: oversample  # oversample, weights or none
  tta_draws: 10
  batch_size: 24
  learning_rate: null  # null is 0.004 times the size of the starting weights
  l2: 0.0
  patience: null          # a number stops early, and keeps the weights of the lowest validation loss
  min_steps: 240          # batches before patience starts to count; see also max_epochs
  cosine: true            # warm the learning rate up, and lower it to zero by the last epoch
  calibrate: true         # with over two classes, rescale their scores on the validation set
  shrink_threshold: true  # with two, move the validation threshold towards 0.5 if patients are few
  plateau: null

trainer:
  max_epochs: null  # null is as many as take min_steps, from 10 to 100; with patience, 100

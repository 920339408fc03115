# @package _global_
# Each null is planned from a fold's training scans. The fit's plan.txt has the values, as settings.
defaults:
  - /roi: band
  - _self_

method:
  _target_: octdl.methods.auto.method.Auto
  backbone: vit_small_patch14_dinov2.lvd142m  # any backbone; it stays frozen
  pretrained: true
  weights: null      # a local file to use instead of a download
  layer: null        # the backbone's block or stage that describes the patches, from 0
  intensity_range: percentiles  # or extremes, of the training scans: black and white
  most_patches: 256  # per tile, which bounds the planned input_size
  input_size: null   # rows and columns that a tile is resized to
  most_tiles: null   # to learn from; larger studies are sampled by class and patient
  views: null        # 1 to 6: as it is, mirrored, and with other scales, tilts and gains
  heads: 5           # each leaves out other patients, whose scores calibrate it
  detectors: 24      # per head
  pooling: max       # or mean, over a B-scan's patches
  channel_dropout: 0.3
  calibrate: true
  batch_size: 16
  learning_rate: 3.0e-3

trainer:
  max_epochs: 25

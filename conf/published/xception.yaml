# @package _global_
# The paper's recipe, which every experiment preset gives this method.
method:
  roi:
    min_width_share: 1.0
    mask_padding: false
  input_size: null
  learning_rate: 1.0e-4
  patience: 20
  min_steps: 0
  cosine: false
  calibrate: false
  shrink_threshold: false

trainer:
  max_epochs: 100

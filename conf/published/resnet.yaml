# @package _global_
# The paper's recipe, which every experiment preset gives this method.
defaults:
  - optional roi: ${roi}

method:
  roi:
    mask_padding: false
  flip: false
  learning_rate: 5.0e-5
  min_steps: 0
  calibrate: false

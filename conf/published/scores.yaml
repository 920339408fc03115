# @package _global_
# The paper's recipe, which every experiment preset gives this method.
method:
  band_px: 30
  ridge: 1.0e-3

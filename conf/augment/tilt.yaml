# The ROI's edges are raised and lowered by up to this share of its depth.
tilt:
  _target_: octdl.transforms.Tilt
  amount: 0.05

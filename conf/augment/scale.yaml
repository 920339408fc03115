# The ROI's sides are multiplied by up to 1 + amount, or divided.
scale:
  _target_: octdl.transforms.Scale
  amount: 0.15

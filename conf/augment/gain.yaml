# The brightness is multiplied by up to 1 + amount, or divided.
gain:
  _target_: octdl.transforms.Gain
  amount: 0.15

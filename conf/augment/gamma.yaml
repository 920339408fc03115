# The brightness is raised to a power of up to 1 + amount, or its inverse.
gamma:
  _target_: octdl.transforms.Gamma
  amount: 0.15

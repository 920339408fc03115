# Each pixel is multiplied by noise with an SD of up to amount.
speckle:
  _target_: octdl.transforms.Speckle
  amount: 0.15

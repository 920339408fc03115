# @package _global_
# Luo et al. (2022), doi:10.1002/jbio.202100349
defaults:
  - /roi: strips
  - _self_

method:
  _target_: octdl.methods.resnet.ResNet
  weights: null  # an exported resnet to start from
  separable: false
  dropout: 0.5
  input_size: [256, 128]  # rows, columns
  intensity_range: extremes  # or percentiles, of the training scans: black and white
  flip: true
  balance: weights  # oversample, weights or none
  tta_draws: 0
  batch_size: 32
  learning_rate: 1.0e-3   # null is 0.004 times the size of the starting weights
  l2: 1.0e-5              # times the sum of squared kernel weights, added to the loss
  patience: 20            # epochs without a lower validation loss before training stops; null never stops
  min_steps: 1000         # batches before patience and plateau start to count
  cosine: false           # warm the learning rate up, and lower it to zero by the last epoch
  calibrate: true         # with over two classes, rescale their scores on the validation set
  shrink_threshold: true  # with two, move the validation threshold towards 0.5 if patients are few
  plateau:
    epochs: 5    # after this many without a lower validation loss,
    factor: 0.2  # the learning rate is multiplied by this
    min_learning_rate: 1.0e-8

trainer:
  max_epochs: 200

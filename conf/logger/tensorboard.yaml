# A logger that takes a save_dir gets the fit's folder.
tensorboard:
  _target_: pytorch_lightning.loggers.TensorBoardLogger
  name: ""
  version: ""
  default_hp_metric: false

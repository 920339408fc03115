# Stops on a figure of your choice. method.patience still stops on val/loss.
early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: val/loss
  mode: min
  patience: 5

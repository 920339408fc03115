# Steps on val/loss.
_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
factor: 0.2
patience: 4

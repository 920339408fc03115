_target_: torch.optim.AdamW
lr: null  # null is method.learning_rate
weight_decay: 0.01

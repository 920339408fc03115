_target_: torch.optim.Adam
lr: null  # null is method.learning_rate
weight_decay: 0.0

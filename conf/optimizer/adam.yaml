_target_: torch.optim.Adam
lr: ${oc.select:method.learning_rate}
weight_decay: 0.0

_target_: torch.nn.CrossEntropyLoss
label_smoothing: 0.0

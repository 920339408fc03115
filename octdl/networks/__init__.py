"""Plain torch modules that take grey images in [0, 1] and return class logits."""

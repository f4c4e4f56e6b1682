"""Training by gradient steps: the one distributed loop, its optimizers, and the losses that it minimizes."""

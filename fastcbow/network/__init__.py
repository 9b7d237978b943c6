"""The model's layers, their weights, and the loss functions."""

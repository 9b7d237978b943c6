"""The CPU engine: Hogwild threads, each running the training loop on one job at a time."""

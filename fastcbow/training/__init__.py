"""`fit`, and the engine-independent training loop that turns a `Plan` into a `Model`."""

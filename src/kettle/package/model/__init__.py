"""`kettle optimize` on a capture: kernels for its problems, tried in the model, as one package."""

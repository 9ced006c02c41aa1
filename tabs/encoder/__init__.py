"""A quicker transformers encoder: no padding, a forward pass in int8, and a backward pass over a sample of the rows."""

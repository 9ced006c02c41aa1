"""The kernels behind tabs: tensors in, tensors out. Private: import the public names from `tabs`."""

"""The training loop of `tabs train`. Read `api`, `setup`, `loop` and `step`, in that order."""

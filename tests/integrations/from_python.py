"""Under torchrun: `tabs.train` twice, the second time from the first run."""

import sys

import tabs
from tabs.selection.distributed import World

corpus, model, out = sys.argv[1:]
tabs.train(corpus, model=model, out=out, head="crf", select="paper", epochs=2, keep_best=True, patience=1)
run = tabs.train(corpus, model=out, epochs=1)

# The head's weights are used outside DDP's forward pass, and must be averaged all the same.
first, second = World.current().gather(run._tagger.state_dict())
assert first["head.transitions"].any()
assert all(first[name].equal(second[name]) for name in first)

import os
from pathlib import Path

import pytest
import torch

pytest_plugins = ["tests.commands"]

# Before anything imports Triton.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

try:
    from hypothesis import HealthCheck, settings
except ImportError:  # `make gpu-check` runs without it
    pass
else:
    settings.register_profile(
        "tabs", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    settings.load_profile("tabs")


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no process is left with one of them at the end."""
    slowest = ("test_gpu_check.py", "test_ahead_of_time.py", "test_distributed.py", "test_train.py", "test_docs.py")
    items.sort(key=lambda item: item.path.name not in slowest)


@pytest.fixture(scope="session")
def corpora():
    folder = Path(os.environ.get("TABS_CORPORA", Path(__file__).parents[2] / "shared" / "corpora"))
    if not folder.is_dir():
        pytest.skip(f"the real corpora are not in {folder}; their licences keep them out of the project")
    return folder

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


@pytest.fixture(scope="session")
def corpora():
    folder = Path(os.environ.get("TABS_CORPORA", Path(__file__).parents[2] / "shared" / "corpora"))
    if not folder.is_dir():
        pytest.skip(f"the real corpora are not in {folder}; their licences keep them out of the project")
    return folder

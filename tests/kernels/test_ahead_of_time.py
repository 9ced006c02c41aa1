"""Evidence without a GPU: every shipped configuration compiles for every card, and fits it."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytest.importorskip("triton")
pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SHARED_KIB = {"sm_75": 64, "sm_80": 163, "sm_90": 227}
if os.environ.get("TABS_COMPILE_ALL"):  # each card takes a minute
    SHARED_KIB |= {"sm_89": 99, "sm_100": 227, "gfx942": 64}


def without_interpreter(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "kernels"), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run([sys.executable, *arguments], env=environment | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def compiled():
    shares = [list(SHARED_KIB)[first::2] for first in range(2)]
    with ThreadPoolExecutor(len(shares)) as pool:
        outputs = pool.map(lambda cards: without_interpreter("-m", "tests.kernels.ahead_of_time", *cards), shares)
        kernels = [json.loads(line) for lines in outputs for line in lines.splitlines()]
    return {card: [kernel for kernel in kernels if kernel["card"] == card] for card in SHARED_KIB}


@pytest.mark.parametrize("card", SHARED_KIB)
def test_fits_in_shared_memory(compiled, card):
    assert len(compiled[card]) >= 13
    assert [kernel for kernel in compiled[card] if kernel["shared"] > 1024 * SHARED_KIB[card]] == []


@pytest.mark.parametrize("card", ["sm_80", "sm_90"])
def test_no_spills_wide_loads_and_matrix_instructions(compiled, card):
    assert [kernel for kernel in compiled[card] if kernel["spilled_bytes"]] == []
    votes = [kernel for kernel in compiled[card] if kernel["name"].startswith("vote")]
    assert [kernel for kernel in votes if not kernel["matrix_instructions"]] == []
    assert [kernel for kernel in votes if not (kernel["wide_loads"] or "unaligned" in kernel["name"])] == []


def test_the_binary_that_is_checked_serves_every_size_seed_and_stride():
    code = "from tests.kernels.ahead_of_time import binaries_for_varied_calls as count; print(count())"
    assert without_interpreter("-c", code).strip() == "1"


def test_tritons_own_launcher_hands_the_driver_every_argument_in_its_place(tmp_path):
    source, library = Path(__file__).with_name("idle_cuda.c"), tmp_path / "libcuda.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", source, "-o", library], check=True)
    (tmp_path / "libcuda.so").symlink_to(library)
    variables = dict.fromkeys(["TRITON_LIBCUDA_PATH", "LD_LIBRARY_PATH", "TRITON_CACHE_DIR"], str(tmp_path))
    assert without_interpreter("-m", "tests.kernels.idle_launch", **variables, CUDA_VISIBLE_DEVICES="").strip() == "8"

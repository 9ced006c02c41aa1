"""Takes calls through Triton's real compiler and launcher, down to idle_cuda.c. A script, like ahead_of_time.py."""

import ctypes
import re
import struct
from unittest.mock import patch

import torch
import triton
from triton.backends.nvidia.driver import CudaDriver

from tabs_kernels import triton_device
from tabs_kernels.crf import triton_launch as crf_launch
from tabs_kernels.crf.check import Case as CRFCase
from tabs_kernels.vote import triton_launch
from tabs_kernels.vote.cases import Case
from tests.kernels.backends import public_call

CUDA = ctypes.CDLL("libcuda.so.1")


def pretend_to_be_an_h100():
    torch.cuda.current_device = lambda: None  # a CPU tensor's index
    driver = CudaDriver()
    driver.get_current_device, driver.get_current_stream = (lambda: 0), (lambda device: 0)
    driver.get_device_capability = lambda device: (9, 0)
    triton.runtime.driver.set_active(driver)
    triton_device.card = lambda device: triton_device.Card("cuda", 90, 132)
    triton_launch.obstacle = lambda problem: None


def received(call):
    """The call's result, and what its launch hands the driver, read as the binary's parameters are declared."""
    (kernel,) = triton_launch.vote_kernel.device_caches[0][0].values()
    bits = re.findall(r"^\s*\.param \.\D(\d+).* vote_kernel_param_", kernel.asm["ptx"], re.M)
    sizes = (ctypes.c_int * 64).in_dll(CUDA, "argument_sizes")
    sizes[: len(bits) + 1] = [*(int(width) // 8 for width in bits), 0]
    result, sizes[0] = call(), 0
    return result, (ctypes.c_uint64 * 64).in_dll(CUDA, "arguments")[: len(bits)]


def check_both_ways(case):
    """A first launch goes through Triton's search for the binary, and a later one past it."""
    triton_launch.vote_kernel.device_caches[0][0].clear()
    triton_launch.run(case.problem())
    check(case.problem())
    with patch.object(type(triton_launch.vote_kernel), "run", None):
        check(case.problem()._replace(seed=2**40))


def check(problem):
    votes, arguments = received(lambda: public_call(problem))
    tensors = (problem.features, problem.mask, problem.student_labels, problem.offsets)
    tensors += (problem.mu, problem.rho, problem.bias_mu, problem.bias_rho)
    addresses = [tensor.data_ptr() for tensor in tensors if tensor is not None]
    weight_cache, stamp = arguments[len(addresses)], arguments[len(addresses) + 8]
    strides, (width,) = problem.features.stride(), struct.unpack("I", struct.pack("f", problem.screen_width))
    wanted = [*addresses, weight_cache, *(field.data_ptr() for field in votes), problem.seed % 2**64, stamp]
    wanted += [problem.sentences, votes.labels.numel(), strides[0], strides[-2], 1, problem.offsets is not None]
    wanted += [problem.classes, problem.hidden, problem.n_samples, problem.sure_count, width]
    assert arguments[: len(wanted)] == wanted, (arguments, wanted)
    assert weight_cache % 16 == 0 < weight_cache and stamp >= 2**62
    assert ctypes.c_uint.in_dll(CUDA, "programs").value == 132


if __name__ == "__main__":
    pretend_to_be_an_h100()
    check_both_ways(Case("", layout="mask", seed=-5))
    check_both_ways(Case("", layout="offsets", seed=1, bias=False, student=False))
    potentials, path, costs = CRFCase("").build()
    crf_launch.forward_backward(potentials, path, True)
    crf_launch.viterbi(potentials, path, costs)
    print(ctypes.c_uint.in_dll(CUDA, "launches").value)

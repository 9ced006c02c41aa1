import importlib.metadata

import torch


def pytest_benchmark_update_machine_info(config, machine_info):
    if torch.cuda.is_available():
        hardware = f"{torch.cuda.get_device_name()}, Triton {importlib.metadata.version('triton')}"
    else:
        from tabs_kernels import native

        hardware = (
            f"{machine_info['cpu'].get('brand_raw')}, {native.instruction_set()}, {torch.get_num_threads()} threads"
        )
    machine_info["tabs"] = f"{hardware}, torch {torch.__version__}"

"""Prints the milliseconds in which a new process has a model's weights in torch, all pages touched.

usage: model_worker.py tensorbroker|safetensors RUNTIME_DIR FILE
"""

import os
import sys
import time
from typing import Any

import safetensors.torch
import torch

import tensorbroker

SAMPLES = 9


def weights(side: str, runtime_dir: str, file: str) -> Any:
    if side == "safetensors":
        return safetensors.torch.load_file(file)
    tensors = tensorbroker.connect(runtime_dir).open_set("model").to_dict()
    return {name: torch.from_dlpack(tensor) for name, tensor in tensors.items()}


def main() -> None:
    torch.set_num_threads(1)
    for _ in range(SAMPLES):
        if os.fork() == 0:
            torch.ones(8).view(torch.uint8)[::2].max()  # torch's own first-call costs.
            start = time.perf_counter()
            loaded = weights(*sys.argv[1:])
            for tensor in loaded.values():
                tensor.reshape(-1).view(torch.uint8)[::4096].max()
            print((time.perf_counter() - start) * 1e3, flush=True)
            os._exit(0)
        if os.wait()[1] != 0:
            sys.exit("a worker failed")


if __name__ == "__main__":
    main()

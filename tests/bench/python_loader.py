"""Prints the microseconds for each batch of a DataLoader with two workers, over several epochs.

The samples are ready in memory, so this is the cost of the loader alone.

usage: python_loader.py tensorbroker|torch images|tiny RUNTIME_DIR
"""

import os
import sys
import time
from typing import Any

import torch

import tensorbroker.torch

BATCH = 64
KINDS = {"images": ((3, 224, 224), 40), "tiny": ((16,), 1000)}  # A sample's shape, and batches.
EPOCHS = 4


def main(side: str, kind: str, runtime_dir: str) -> None:
    os.environ["TENSORBROKER_DIR"] = runtime_dir
    shape, batches = KINDS[kind]
    samples = [(torch.full(shape, float(label)), label) for label in range(BATCH)] * batches
    make: Any = (
        tensorbroker.torch.DataLoader if side == "tensorbroker" else torch.utils.data.DataLoader
    )
    loader = make(samples, batch_size=BATCH, num_workers=2, persistent_workers=True)
    for epoch in range(1 + EPOCHS):  # The first starts the workers.
        start = time.monotonic_ns()
        for images, labels in loader:
            if images.view(-1)[::1024].max() > labels[-1]:  # It reads each page.
                sys.exit("the wrong batch arrived")
        if epoch > 0:
            print((time.monotonic_ns() - start) / 1000 / batches)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Datasets that a spawned worker can import."""

from typing import NamedTuple

import numpy as np
import torch


class Pair(NamedTuple):
    mask: np.ndarray
    name: str


class Nested(torch.utils.data.Dataset):
    def __init__(self):
        self.images = torch.arange(22 * 30_000.0).reshape(22, 3, 100, 100)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image = self.images[index] + torch.rand(1)
        mask = np.full((200, 100), index, np.int16)
        return {"image": image, "more": [Pair(mask, f"n{index}"), index, image.bfloat16()[0, 0]]}


class Slices(torch.utils.data.IterableDataset):
    """Gives parts of a batch that it has collated itself, and goes on using."""

    def __iter__(self):
        whole = torch.utils.data.default_collate([torch.full((40_000,), n) for n in range(6)])
        yield from whole


def padded(samples):
    batch = torch.utils.data.default_collate(samples)
    batch["image"] *= 2
    length = 20_000 * (1 + int(batch["more"][1][0]) % 4)
    turned = batch["image"].to(memory_format=torch.channels_last)
    odd = [torch.eye(3).to_sparse(), torch.empty(0, 2), torch.tensor(1j), torch.tensor([True])]
    return batch, np.arange(length), turned, batch["image"][:, ::2], odd, {1, 2}


def broken(samples):
    raise KeyError("no such label")


class Windows(torch.utils.data.Dataset):
    """Writes through one view of a tensor, and gives others, and a read-only array."""

    def __init__(self):
        self.whole = torch.zeros(2, 50_000)
        self.row = self.whole[0]

    def __len__(self):
        return 1

    def __getitem__(self, index):
        self.row += 5
        return self.whole[:, :-1], self.whole[:, 1:], np.frombuffer(b"ab", np.uint8)


def as_it_is(sample):
    return sample

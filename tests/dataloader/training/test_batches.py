import numpy as np
import torch

from dataloader.training import batches


def test_lists_of_plain_values_are_passed_by_but_arrays_among_them_are_found():
    ids = [[1, 2], [3]]
    batch = {"ids": ids, "none": [], "mixed": [[1, "a"], [2.5, np.ones((3, 2))]]}
    moved = batches.on_device(batch, torch.device("cpu"))
    assert moved["ids"] is ids and moved["mixed"][0] == [1, "a"]
    assert isinstance(moved["mixed"][1][1], torch.Tensor) and batches.size_of(batch) == 3

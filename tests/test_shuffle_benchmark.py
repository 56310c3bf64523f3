"""That the study of the pooled shuffle runs, on random numbers in the shape of PushT."""

import re

import numpy as np

from containers import Writer
from tests.support import run_script


def test_the_shuffle_benchmark_compares_a_pool_with_the_uniform_shuffle(tmp_path):
    rng, shapes = np.random.default_rng(0), {"keypoint": (9, 2), "state": 5, "action": 2}
    with Writer(tmp_path / "data", "packed") as writer:
        for _ in range(20):
            with writer.sequence() as sequence:
                for _ in range(100):
                    sequence.append({k: rng.random(s, np.float32) for k, s in shapes.items()})
    output = run_script("-m", "benchmarks.shuffle", tmp_path / "data", "--smoke")
    uniform, pooled, whole = output.splitlines()
    assert re.fullmatch(r"uniform: loss \d\.\d+, from 1,800 windows and 2 seeds", uniform)
    assert re.match(r"pool 512: 28% of the windows; loss \d\.\d+, [+-]\d", pooled)
    assert whole.startswith("pool 512 of whole runs: ")
    ours, theirs = re.search(r"([\d.]+) decodes .* \(uniform ([\d.]+)\)", pooled).groups()
    assert 1 < float(ours) < float(theirs)

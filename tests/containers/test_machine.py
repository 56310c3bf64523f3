import os

import pytest

from containers import machine
from dataloader import SeqDataLoader
from tests.support import CodedStore, run_python

MIB = 1 << 20
VERSIONS = {
    "v2": (
        "0::/job/step",
        {
            "job/cpu.max": "250000 100000",
            "job/step/cpu.max": "max 100000",
            "job/memory.max": 512 * MIB,
            "job/memory.current": 200 * MIB,
            "job/memory.stat": f"anon 1\ninactive_file {50 * MIB}\nactive_file {50 * MIB}",
            "job/step/memory.max": "max",
            "job/step/memory.current": 1,
        },
    ),
    "v1 in a container": (
        "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc",
        {
            "cpu/cpu.cfs_quota_us": 250000,
            "cpu/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 512 * MIB,
            "memory/memory.usage_in_bytes": 200 * MIB,
            "memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {100 * MIB}",
        },
    ),
}


@pytest.fixture(params=VERSIONS)
def limited(request, tmp_path, monkeypatch):
    """Control group files as the kernel writes them: 2.5 of 64 cores, and 512 MiB."""
    membership, files = VERSIONS[request.param]
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)


def test_control_groups_limit_cores_and_memory(limited):
    assert machine.usable_cores() == 3
    assert machine.memory() == (512 * MIB, 412 * MIB)


def test_defaults_respect_the_quota_and_local_ranks(limited, monkeypatch):
    assert SeqDataLoader(CodedStore(), 2).num_workers == 3
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert SeqDataLoader(CodedStore(), 2).num_workers == 1
    assert machine.default_cache_size() == 32 * MIB


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_worker_count_respects_affinity():
    code = """
        import os
        from dataloader import Dataset
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(Dataset.from_indexable([1]).prefetch().num_workers)
    """
    assert run_python(code) == "1"


@pytest.mark.parametrize(
    ("options", "figures"),
    [
        ({"batch_size": 1, "cache_size": "1GiB"}, "cache 102.* MiB"),
        ({"batch_size": 3000, "cache_size": 0}, "batches of 234.* MiB"),
        ({"batch_size": 3000, "cache_size": 0, "transform": lambda w, _: w}, "batches of 234"),
    ],
)
def test_a_loader_that_cannot_fit_is_refused_with_the_figures(limited, options, figures):
    with pytest.raises(MemoryError, match=f"{figures}.*412.0 MiB of 512.0 MiB is available"):
        next(iter(SeqDataLoader(CodedStore([10**5], size=128), num_workers=0, **options)))

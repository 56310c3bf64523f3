"""Whatever a loop does, workers and caches give what a loader without them gives."""

import os
import random
import signal

import pytest

from dataloader import SeqDataLoader
from tests.support import CodedStore, exact, worker_pids

pytestmark = pytest.mark.filterwarnings("ignore:substituting", "ignore:a loader worker")

SMALL, WHOLE = "48KiB", "1MiB"  # for about a third of the frames, and for all


def damaged(sequence, frame):
    if (sequence, frame) == (2, 70):
        raise ValueError("unreadable")


def random_loop(loader, seed):
    """What it saw. Batches that it keeps are looked at last, the others at once."""
    rng, seen, kept = random.Random(seed), [], []
    iterators, states = [iter(loader)], [loader.state_dict()]
    for number in range(24):
        at = rng.randrange(len(iterators))
        for _ in range(rng.choice([1, 3, 40])):
            try:
                batch = next(iterators[at])
            except StopIteration:
                iterators[at] = iter(loader)
            except ValueError as error:
                seen.append(str(error))
            else:
                if rng.random() < 0.1:
                    kept.append(batch)
                else:
                    seen += exact([batch])
                    batch.obs.rgb.zero_()
            states.append(loader.state_dict())
        match rng.choice(["nest", "break", "resume", "set_epoch"]):
            case "nest":
                iterators = [*iterators[-2:], iter(loader)]
            case "break":
                iterators[at] = iter(loader)
            case "resume":
                loader.load_state_dict(rng.choice(states))
            case "set_epoch":
                loader.set_epoch(rng.randrange(1000))
        if number == 12 and loader.num_workers:
            os.kill(worker_pids(loader)[0], signal.SIGKILL)
    loader.close()
    return seen, states, exact(kept)


@pytest.mark.parametrize("cache", ["cache_size", "device_cache_size"])
@pytest.mark.parametrize(
    ("seed", "size", "options"),
    [
        (0, SMALL, {"pad": "zero", "on_error": "skip"}),
        (1, SMALL, {"shuffle_buffer_size": 64, "rank": 1, "world_size": 2}),
        (2, WHOLE, {}),
    ],
)
def test_breaks_resumes_errors_and_kills_in_any_order(seed, size, options, cache, device):
    def run(**runtime):
        store = CodedStore([130, 2, 170], before=damaged)
        with SeqDataLoader(store, 4, 3, **options, **runtime) as loader:
            return random_loop(loader, seed)

    expected = run(device="cpu", num_workers=0, cache_size=0)
    assert run(device=device, num_workers=2, **{cache: size}) == expected

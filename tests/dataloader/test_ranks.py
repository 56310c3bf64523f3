import json

from dataloader import SeqDataLoader
from tests.support import anchors, torchrun, write_dataset

RANK = """
import json, os, sys, time
from torch import distributed
from containers.formats.per_frame import tables
from dataloader import SeqDataLoader

distributed.init_process_group("gloo")
del os.environ["RANK"], os.environ["WORLD_SIZE"]  # so that only torch.distributed can tell
builds, parse = [], tables.parse_in_parallel
tables.parse_in_parallel = lambda *a: (builds.append(1), time.sleep(0.5), parse(*a))[2]
distributed.barrier()

def epoch(**options):
    steps = []
    for batch in SeqDataLoader(sys.argv[1], 4, 2, **options):
        distributed.barrier()  # unequal step counts would hang here
        steps.append(batch.window_info.map(lambda leaf: leaf.tolist()).flatten())
    return steps

result = {"padded": epoch(), "dropped": epoch(drop_last=True), "builds": len(builds)}
with open(f"{sys.argv[2]}/{distributed.get_rank()}.json", "w") as file:
    json.dump(result, file)
distributed.destroy_process_group()
"""


def test_two_real_ranks_share_an_epoch_and_one_index(tmp_path):
    root = write_dataset(tmp_path / "data", [3, 100])
    (tmp_path / "rank.py").write_text(RANK)
    torchrun(tmp_path / "rank.py", root, tmp_path)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)]
    order = anchors(SeqDataLoader(root, 8, 2, num_workers=0))
    assert len(set(order)) == 101 and ranks[0]["builds"] + ranks[1]["builds"] == 1

    for rank, result in enumerate(ranks):
        for mode, steps, end in [("padded", 13, 101), ("dropped", 12, 96)]:
            windows = [
                window
                for step in result[mode]
                for window in zip(step["sequence"], step["frame"], step["is_repeat"], strict=True)
            ]
            repeats = [(*order[0], True)] if (rank, mode) == (1, "padded") else []
            assert windows == [(*anchor, False) for anchor in order[rank:end:2]] + repeats
            assert len(result[mode]) == steps

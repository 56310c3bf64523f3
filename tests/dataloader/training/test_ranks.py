import json
import sys

import numpy as np
import pytest
import torch

from tests.dataloader.training.toys import events, names_in
from tests.support import ROOT, run_script, torchrun

SCRIPT = """
import copy, itertools, json, os, signal, sys
sys.path.insert(0, sys.argv[2])
import pytest, torch
from dataloader.training import *
from tests.dataloader.training.toys import *

rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
root, results = sys.argv[1], {}

def loader(batch=4):  # 25 windows: the last batch leaves rank 1 nothing but a repeat
    return windows(batch // size, lengths=(5, 1, 7, 12))

def make(name, batch=4, hooks=(), **options):
    validate = Validate(loader(6), reduce={"count": "sum", "worst": "max"})
    hooks = [validate, Checkpoint(), Log(bar=False), Clip(norm=0.5), *hooks]
    return network(loader(batch), f"{root}/{name}", hooks, **{"dropout": 0, "seed": rank} | options)

def whole_set(model, batches):
    return {"median": torch.cat([batch.id for batch in batches]).median()}

for name, options in {"plain": {}, "uneven": {"batch": 14}, "summed": {"accumulate": 3}}.items():
    (trainer := make(name, **options)).fit((2, "epoch"))
    results[name] = weights(trainer)
results["validation"] = trainer.validate() | trainer.validate(loader(), evaluate=whole_set)

model, optimizer = (base := network(None, dropout=0)).model, base.optimizer
model = torch.nn.parallel.DistributedDataParallel(model) if size > 1 else model
(trainer := Trainer(model, optimizer, predicts, loader(), accumulate=2)).fit((2, "epoch"))
results["wrapped"] = weights(trainer)

def wrapped(step, thaws=False, **options):
    model, optimizer = (base := network(None, dropout=0)).model, base.optimizer
    model[0].requires_grad_(not thaws)
    thaw = Hook(lambda _: base.model.requires_grad_(), every=At(2, "iteration"))
    model = torch.nn.parallel.DistributedDataParallel(model) if size > 1 else model
    trainer = Trainer(model, optimizer, step, loader(), None, [thaw], **options)
    trainer.fit((1, "epoch"))
    return weights(trainer)

def goes_round(model, batch):
    return predicts(getattr(model, "module", model) if next(turns) else model, batch)

turns = itertools.cycle([False, True])
results |= {"bypassed": wrapped(goes_round), "thawed": wrapped(predicts, thaws=True)}

def twice(model, optimizer, batch):
    for each in (model, getattr(model, "module", model)):
        optimizer.zero_grad()
        predicts(each, batch)["loss"].backward()
        optimizer.step()

def overflows(model, batch):
    raise torch.OutOfMemoryError

own = wrapped(None, update=twice)
assert own == trainer._world.gather(own)[0]
if size > 1:
    with pytest.raises(ValueError, match="Freeze them before"):
        wrapped(predicts, frozen="0")
    with pytest.raises(torch.OutOfMemoryError, match="cannot repeat a step"):
        wrapped(overflows, split_on_oom=True)

def is_tight(model, batch):
    result = predicts(model, batch)
    if rank and model.training and len(batch.id) > 1:
        raise torch.OutOfMemoryError
    return result

tight = [make(name, dropout=0.3, step=is_tight, split_on_oom=True) for name in "ab"]
tight[0].fit((2, "iteration"))
state = copy.deepcopy(tight[0].state_dict())
tight[0].fit((4, "iteration"))
tight[1].load_state_dict(state)
tight[1].fit((4, "iteration"))
assert weights(tight[0]) == weights(tight[1])

(trainer := make("whole", dropout=0.3)).fit((2, "epoch"))
is_due = lambda trainer: trainer.iteration == 3 and rank == size - 1
terminate = Hook(lambda _: signal.raise_signal(signal.SIGTERM), every=is_due)
try:
    make("stopped", dropout=0.3, hooks=[terminate]).fit((2, "epoch"))
except SystemExit:
    (resumed := make("stopped", dropout=0.3)).load()
    stopped_at = resumed.iteration
    resumed.fit((2, "epoch"))
    assert stopped_at == 4 and weights(resumed) == weights(trainer)

def views(start):
    column, turned, row = (torch.arange(start, start + 8.0).view(4, 2) for _ in range(3))
    with torch.inference_mode():
        fixed = turned.clone().t()
    return dict(fixed=fixed, column=column[:, 0], turned=turned.t(), rows=row[0].expand(3, 2))

trainer = one_weight()
for name, view in views(100 * rank).items():
    trainer.model.register_buffer(name, view)
trainer.fit((1, "iteration"))
assert all(view.equal(trainer.model.get_buffer(name)) for name, view in views(0).items())

try:
    one_weight(batches=3 + rank).fit((1, "epoch"))
    assert size == 1
except ValueError as error:
    assert "differ in their number of batches" in str(error)

with open(f"{root}/{rank}.json", "w") as file:
    json.dump(results | {"stopped_at": {"step": stopped_at}}, file)
"""


def test_two_ranks_match_one_process_at_the_same_global_batch(tmp_path):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    run_script(script, tmp_path / "one", ROOT)
    torchrun(script, tmp_path / "two", ROOT)
    one, first, second = (
        json.loads((tmp_path / f"{name}.json").read_text()) for name in ("one/0", "two/0", "two/1")
    )
    assert first == second and first["validation"]["count"] == 25
    for name, results in one.items():
        for key, expected in results.items():
            np.testing.assert_allclose(first[name][key], expected, 1e-4, 1e-6, err_msg=name)
    for name in ("plain", "uneven"):
        alone, together = tmp_path / "one" / name, tmp_path / "two" / name
        assert len(list(together.glob("events.*"))) == 1 and names_in(together) == names_in(alone)
        for tag in ("training/loss", "training/grad_norm", "validation/loss", "validation/count"):
            assert dict(events(together)[tag]) == pytest.approx(dict(events(alone)[tag]), rel=1e-4)


THREADS_AT_EXIT = """
import atexit, os, pathlib, sys

def report():
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    os.write(1, b"%d " % any("gloo_runloop" in name for name in names))

atexit.register(report)  # first in, so it runs after the trainer's own
sys.path.insert(0, sys.argv[1])
from tests.dataloader.training.toys import one_weight

one_weight(batches=3).fit((1, "epoch"))
report()
"""


ENDS_OF_NCCL = """
import os, sys, torch
sys.path.insert(0, sys.argv[1])
from dataloader.training import world
from tests.dataloader.training.toys import one_weight

torch.distributed.get_backend = lambda: "nccl"
one_weight().fit((1, "iteration"))
try:
    one_weight(step=lambda *_: 1 / 0).fit((1, "iteration"))
except ZeroDivisionError:  # as the command does
    world._end_groups()
os.write(1, b"%d " % torch.distributed.is_initialized())
world.World.has_failed = False
world._end_groups()
os.write(1, b"%d " % torch.distributed.is_initialized())
"""


def test_a_rank_that_failed_does_not_wait_for_the_others_to_end_nccl(tmp_path):
    (script := tmp_path / "train.py").write_text(ENDS_OF_NCCL)
    assert sorted(torchrun(script, ROOT).split()) == ["0", "0", "1", "1"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.skipif(torch.__version__ < (2, 13), reason="an older torch may not name its threads")
def test_no_thread_of_the_process_group_is_left_to_abort_the_exit(tmp_path):
    (script := tmp_path / "train.py").write_text(THREADS_AT_EXIT)
    assert sorted(torchrun(script, ROOT).split()) == ["0", "0", "1", "1"]

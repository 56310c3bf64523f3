import os
import random
import shutil
import signal
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, RandomSampler

from dataloader import Dataset
from dataloader.training import Checkpoint, Hook, Schedule, Trainer, Validate, checkpoints
from dataloader.transforms import Normalizer
from tests.dataloader.training.test_hooks import scripted
from tests.dataloader.training.toys import (
    names_in,
    network,
    noting,
    one_weight,
    predicts,
    weight,
    weights,
    windows,
)
from tests.support import ROOT, CodedStore, anchors, python


def shaky(model, batch):
    """A step that draws from every global generator."""
    return predicts(model, batch)["loss"] * (1 + random.random() + np.random.rand())


def everything_on(out_dir, loader=None, every=1, **options):
    random.seed(0)
    np.random.seed(0)
    hooks = [Checkpoint((every, "iteration"), **options), Validate(windows(), (3, "iteration"))]
    trainer = network(loader or windows(), out_dir, hooks, step=shaky)
    trainer.add_hook(Schedule(torch.optim.lr_scheduler.MultiStepLR(trainer.optimizer, [4, 12])))
    return trainer


ITEMS = Dataset.from_store(CodedStore(), keys=["action", "id"]).window(1)


def torch_loader(**options):
    return DataLoader(ITEMS, 4, True, **options)


def own_sampler():
    return RandomSampler(ITEMS, generator=torch.Generator().manual_seed(1))


def peeked():
    next(peeked.__dict__.setdefault(id(loader := windows()), iter(loader)))
    return loader


@pytest.mark.parametrize(
    "make_loader",
    [
        windows,
        peeked,
        torch_loader,
        lambda: torch_loader(generator=torch.Generator().manual_seed(1)),
        lambda: DataLoader(ITEMS, batch_sampler=BatchSampler(own_sampler(), 4, False)),
    ],
    ids=["ours", "peeked", "torch", "torch with a generator", "torch with one in its sampler"],
)
def test_a_resume_from_any_step_ends_with_the_same_bits(make_loader, tmp_path):
    (whole := everything_on(tmp_path / "whole", make_loader())).fit((18, "iteration"))
    for step in (0, 1, 7, 8, 9, 16):
        path = tmp_path / f"whole/checkpoints/ckpt_{step}.pth"
        assert torch.load(path, weights_only=True)["clock"]["iteration"] == step
        resumed = everything_on(tmp_path / str(step), make_loader(), every=100)
        torch.manual_seed(99)
        resumed.fit((18, "iteration"), resume=path)
        assert weights(resumed) == weights(whole) and resumed.epoch_detail == 2.25


@pytest.mark.parametrize("look", [lambda loader: next(iter(loader)), list], ids=["peek", "pass"])
def test_a_hook_that_reads_the_training_loader_changes_nothing(look, tmp_path):
    def run(name, looks, resume=False):
        trainer = everything_on(tmp_path / name)
        if looks:
            trainer.add_hook(lambda t: look(t.loader), every=(2, "iteration"), at_start=True)
        trainer.fit((2, "epoch"), resume)
        return weights(trainer), trainer.iteration, trainer.loader.state_dict()

    expected = run("plain", looks=False)
    assert run("looking", looks=True) == expected
    for step in (0, 2, 3, 8):
        assert run(str(step), True, tmp_path / f"looking/checkpoints/ckpt_{step}.pth") == expected


def test_checkpoint_hooks_may_not_delete_each_others_files(tmp_path):
    hooks = [Checkpoint(), Checkpoint((1, "iteration"), keep=1)]
    with pytest.raises(ValueError, match="smaller keep="):
        one_weight(hooks, out_dir=tmp_path).fit((1, "epoch"))


KILLED = """
    import os, signal, sys
    import torch._dynamo  # which optimisers import, so that it is done once and not in each child
    from tests.dataloader.training.test_checkpoints import everything_on

    def run(folder, fatal_call):
        def count(event, arguments):
            nonlocal fatal_call
            is_write = event in ("open", "os.rename", "os.symlink", "os.remove", "os.mkdir")
            if is_write and folder in str(arguments) and not (fatal_call := fatal_call - 1):
                os.kill(os.getpid(), signal.SIGKILL)

        def save_half(state, file):
            save(state, file)
            count("open", folder) if fatal_call > 1 else [file.truncate(999), count("open", folder)]

        save, torch.save = torch.save, save_half
        sys.addaudithook(count)
        everything_on(folder, every=2, keep=1).fit((11, "iteration"), resume="auto")

    def survives(*arguments):
        if not (child := os.fork()):
            run(*arguments)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return not status

    for number in [*range(1, 32), *range(32, 1000, 7)]:
        if survives(f"{sys.argv[1]}/{number}", number):
            break
        survives(f"{sys.argv[1]}/{number}", number // 2 + 1)  # killed once more, after a resume
"""


def test_sigkill_at_any_file_operation_resumes_to_the_same_bits(tmp_path):
    with python(KILLED, tmp_path) as process:
        errors = process.communicate()[1]
    assert process.returncode == 0, errors
    folders = list(tmp_path.iterdir())
    assert len(folders) > 35 and any(tmp_path.glob("*/checkpoints/.*.tmp"))
    (whole := everything_on(tmp_path / "whole", every=2, keep=1)).fit((11, "iteration"))
    for folder in folders:
        (resumed := everything_on(folder, every=2, keep=1)).fit((11, "iteration"), resume="auto")
        assert weights(resumed) == weights(whole)
        assert names_in(folder) - {"10"} == names_in(tmp_path / "whole")  # if killed last of all


def test_sigterm_saves_and_exits_and_the_workers_may_get_it_too(tmp_path):
    code = """
        import sys
        from tests.dataloader.training.test_checkpoints import everything_on, windows

        trainer = everything_on(sys.argv[1], windows(num_workers=1), every=10**6)
        trainer.add_hook(lambda _: print(flush=True), every=(5, "iteration"))
        trainer.fit()
    """
    with python(code, tmp_path / "run", start_new_session=True) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGTERM)
        errors = process.communicate()[1]
    assert process.returncode == 143, errors
    (resumed := everything_on(tmp_path / "run", every=10**6)).load()
    assert resumed.iteration >= 5
    until = resumed.iteration + 3, "iteration"
    resumed.fit(until)
    (whole := everything_on(tmp_path / "whole", every=10**6)).fit(until)
    assert weights(resumed) == weights(whole)


def test_sigterm_is_handled_only_while_training(tmp_path, capfd):
    before = signal.getsignal(signal.SIGTERM)
    terminate = Hook(lambda _: signal.raise_signal(signal.SIGTERM), every=(2, "iteration"))
    with pytest.raises(SystemExit, match="143"):
        one_weight([terminate], out_dir=tmp_path).fit()
    assert names_in(tmp_path) == {"3", "latest -> 3"} and signal.getsignal(signal.SIGTERM) is before
    assert f"SIGTERM: saved {tmp_path}/checkpoints/ckpt_3.pth" in capfd.readouterr().err


def test_a_resume_with_another_batch_size_finishes_the_epoch(tmp_path):
    def run(batch_size, until):
        hooks = [Checkpoint(), noting(seen, lambda trainer: anchors(trainer._step.batches))]
        network(windows(batch_size), tmp_path / str(second), hooks).fit(until, resume="auto")

    for second in (1, 3, 9):
        seen = []
        run(4, (5, "iteration"))
        run(second, (1, "epoch"))
        assert [each for batch in seen for each in batch] == anchors(windows())


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: b"", "flip"])
def test_a_damaged_checkpoint_is_named_and_the_previous_one_loads(damage, tmp_path):
    (trainer := one_weight([Checkpoint()], out_dir=tmp_path)).fit((2, "epoch"))
    data, bits = (
        (path := tmp_path / "checkpoints/ckpt_8.pth").read_bytes(),
        np.float32(weight(trainer)),
    )
    path.write_bytes(
        data.replace(bits.tobytes(), (-bits).tobytes()) if damage == "flip" else damage(data)
    )
    resumed = one_weight([Checkpoint()], out_dir=tmp_path)
    with pytest.raises(ValueError, match="ckpt_8.pth is truncated or damaged.*from ckpt_4.pth"):
        resumed.fit((2, "epoch"), resume="auto")
    path.unlink()
    resumed.fit((2, "epoch"), resume=True)
    assert weight(resumed) == weight(trainer)


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"models": Trap()}, tmp_path / "trap.pth")
    with pytest.raises(ValueError, match="holds more than tensors"):
        one_weight().load(tmp_path / "trap.pth")
    assert not (tmp_path / "ran").exists()


def test_what_would_not_load_is_refused_when_saving(tmp_path):
    hook = Hook(name="mine")
    hook.state_dict = lambda: {"counts": np.zeros(2)}
    with pytest.raises(TypeError, match="hooks/mine/hook/counts is a ndarray"):
        one_weight([hook]).save(tmp_path / "a.pth")
    assert not list(tmp_path.iterdir())


def test_the_best_n_and_the_newest_are_kept_with_relative_links(tmp_path):
    def run(folder, until):
        validate = scripted([{"loss": n, "a/b": n} for n in [5, 1, 7, 2, 3, np.nan, 4, 4, 6]])
        checkpoint = Checkpoint(
            (4, "iteration"), best={"loss": "min", "validation/a/b": "max"}, keep=2
        )
        one_weight([validate, checkpoint], out_dir=folder).fit((until, "iteration"), "auto")
        return names_in(folder)

    links = {"best_loss -> 1", "best_a_b -> 2"}
    assert run(tmp_path / "run", 4) == {*"01234", *links, "latest -> 4"}
    assert run((tmp_path / "run").rename(tmp_path / "moved"), 7) == {
        *"01237",
        *links,
        "latest -> 7",
    }
    assert run(tmp_path / "moved", 8) == {*"1238", *links, "latest -> 8"}


def test_without_a_ranking_the_newest_are_kept(tmp_path):
    one_weight([Checkpoint((1, "iteration"), keep=2)], out_dir=tmp_path).fit((5, "iteration"))
    assert names_in(tmp_path) == {"4", "5", "latest -> 5"}


@pytest.mark.parametrize("is_disk_full", [False, True])
def test_a_snapshot_on_error_has_its_own_name_and_never_hides_it(
    is_disk_full, tmp_path, monkeypatch
):
    def fill_disk(state, file):
        file.write(b"a start")
        raise OSError(28, "No space left on device")

    def fail(trainer):
        if is_disk_full:
            monkeypatch.setattr(torch, "save", fill_disk)
        raise ZeroDivisionError("the cause")

    with pytest.raises(ZeroDivisionError, match="No space" if is_disk_full else "ckpt_error_3"):
        one_weight([Checkpoint(), Hook(fail, every=(3, "iteration"))], out_dir=tmp_path).fit()
    assert names_in(tmp_path) == {"0", "latest -> 0", *["error_3"] * (not is_disk_full)}


def test_a_used_folder_is_refused_unless_resuming(tmp_path):
    def make(name="run"):
        return one_weight([Checkpoint()], out_dir=tmp_path / name)

    with pytest.raises(FileNotFoundError, match="there is no checkpoint"):
        make().fit((1, "epoch"), resume=True)
    make().fit((1, "epoch"), resume="auto")
    make("other").fit((1, "epoch"))
    for act in (
        Trainer.fit,
        Trainer.save,
        lambda t: t.fit(resume=tmp_path / "other/checkpoints/ckpt_0.pth"),
    ):
        with pytest.raises(FileExistsError, match="holds another run"):
            act(make())
    assert names_in(tmp_path / "run") == {"0", "4", "latest -> 4"}


def test_a_folder_whose_run_could_not_be_resumed_is_still_refused(tmp_path):
    one_weight([Checkpoint()], out_dir=tmp_path).fit((1, "epoch"))
    other = network(windows(), tmp_path, [Checkpoint(keep=1)])
    with pytest.raises(RuntimeError, match="of another model"):
        other.fit((2, "epoch"), resume="auto")
    with pytest.raises(FileExistsError, match="holds another run"):
        other.fit((2, "epoch"))
    assert names_in(tmp_path) == {"0", "4", "latest -> 4"}


def test_another_version_warns_and_another_shape_raises_before_any_change():
    (trained := network(windows())).fit((1, "iteration"))
    with pytest.warns(UserWarning, match="from framefeed 0.0.1"):
        (fresh := network(windows())).load_state_dict(trained.state_dict() | {"version": "0.0.1"})
    assert weights(fresh) == weights(trained)
    (other := network(windows())).model[3] = torch.nn.Linear(8, 2)
    before = weights(other)
    with pytest.raises(RuntimeError, match=r"main/3.weight is \[1, 8\] there, and \[2, 8\] here"):
        other.load_state_dict(trained.state_dict())
    assert weights(other) == before
    with pytest.raises(ValueError, match="upgrade framefeed"):
        fresh.load_state_dict(trained.state_dict() | {"format": 2})


def test_weights_and_a_normalizer_load_alone_for_other_data(tmp_path):
    normalizer = Normalizer({"action": {"mean": [1, 2], "std": [3, 4]}})
    (trained := network(windows(), extras={"normalizer": normalizer})).fit((1, "epoch"))
    path = trained.save(tmp_path / "new/folder/model.pth")
    fresh = network(windows(sequences=[0]), extras={"normalizer": Normalizer({})})
    with pytest.raises(ValueError, match="belongs to another loader.*only='models'"):
        fresh.load(path)
    fresh.load(path, only=["models", "extras"])
    assert weights(fresh) == weights(trained) and fresh.iteration == 0
    assert fresh.extras["normalizer"].state_dict() == normalizer.state_dict()


@pytest.mark.filterwarnings("ignore:the checkpoint is from framefeed")
def test_a_checkpoint_of_format_1_resumes(tmp_path):
    folder = shutil.copytree(ROOT / "tests/specimens/run-v1", tmp_path / "run")
    (resumed := everything_on(folder, every=5)).load()
    assert (resumed.iteration, resumed.epoch_detail) == (5, 0.625)
    assert resumed.optimizer.param_groups[0]["lr"] == pytest.approx(0.001)
    resumed.fit((14, "iteration"))
    assert weights(resumed)["3.bias"] == pytest.approx([-0.1821039], rel=1e-4)
    assert checkpoints.read(folder / "checkpoints/ckpt_14.pth")["ranking"]["validation/loss"]


def test_a_runs_folder_stands_for_its_newest_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (first := one_weight([Checkpoint()], out_dir="~/run")).fit((2, "epoch"))
    assert first.save("~/alone.pth") == tmp_path / "alone.pth"
    for place in ("~/run", tmp_path / "run/checkpoints", "~/alone.pth"):
        (other := one_weight()).load(place)
        assert (other.iteration, weight(other)) == (8, weight(first))
    with pytest.raises(FileNotFoundError, match="there is no checkpoint in"):
        other.load(tmp_path)


def test_a_run_copied_to_a_disk_without_links_resumes_from_its_newest(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    one_weight([Checkpoint()], out_dir=tmp_path / "a").fit((1, "epoch"))
    shutil.copytree(tmp_path / "a", folder := tmp_path / "b")
    monkeypatch.setattr(type(folder), "symlink_to", refuse)
    one_weight([Checkpoint()], out_dir=folder).fit((2, "epoch"), resume=True)
    (resumed := one_weight(out_dir=folder)).load()
    assert resumed.iteration == 8 and names_in(folder) == {"0", "4", "8"}


def test_a_full_disk_names_the_checkpoint(tmp_path):
    trainer = one_weight()
    trainer.model.register_buffer("large", torch.zeros(1 << 20))
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="too large.*own.pth"), ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_FSIZE, usual)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, usual[1]))
        trainer.save(tmp_path / "own.pth")
    assert not list(tmp_path.iterdir())

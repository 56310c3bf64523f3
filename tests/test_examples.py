import re

from tests.dataloader.training.toys import events
from tests.support import run_python, run_script, torchrun


def assert_loss_falls(output):
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    assert len(losses) == 4 and losses[-1] < 0.8 * losses[0], output


def test_plain_loop(demo_data):
    assert_loss_falls(run_script("examples/plain_loop.py", demo_data))


def test_ddp(demo_data):
    output = torchrun("examples/ddp.py", demo_data)
    assert_loss_falls(output)
    assert "on 45 windows" in output  # an odd number, so one repeat was left out


def test_pusht_clearly_beats_predicting_the_mean(specimens):
    output = run_script("examples/pusht.py", specimens / "zarr-pusht")
    ours, baseline = map(float, re.findall(r"loss ([\d.]+)", output)[-2:])
    assert ours < 0.3 * baseline, output


def test_depth_from_specs(demo_data, tmp_path):
    settings = f"dataset_dir={demo_data}", f"out_dir={tmp_path}"
    run_script("-m", "dataloader.cli", "train", "examples/depth/json_args", *settings)
    losses = [value for _, value in events(tmp_path)["validation/loss"]]
    assert len(losses) == 6 and losses[-1] < 0.5 * losses[0]


def test_jax(demo_data):
    assert_loss_falls(run_script("examples/jax_loop.py", demo_data))


LIGHTNING_RUNS = """
    import os, runpy, sys
    import lightning  # once, as it takes longer than a run

    data, folder = sys.argv[1:]
    # An epoch has 23 steps: stop at the end of one, and in the middle of the next.
    for name, steps in [("stopped", 23), ("stopped", 30), ("stopped", 50), ("whole", 50)]:
        if not (child := os.fork()):
            sys.argv[1:] = data, f"{folder}/{name}", str(steps)
            runpy.run_path("examples/lightning_resume.py", run_name="__main__")
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
"""


def test_lightning_resumes_to_the_same_weights(demo_data, tmp_path):
    output = run_python(LIGHTNING_RUNS, demo_data, tmp_path)
    ends = re.findall(r"^step (\d+): (bias .*)", output, re.MULTILINE)
    assert [int(step) for step, _ in ends] == [23, 30, 50, 50] and ends[2] == ends[3]


LIGHTNING_EPOCHS = """
    import lightning, sys, torch
    from dataloader import Dataset

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

        def train_dataloader(self):
            return Dataset.from_indexable(range(20)).shuffle(0).batch(5).prefetch(0, device="cpu")

        def training_step(self, batch):
            self.seen += batch.tolist()
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    def seen(epochs, checkpoint=None, **options):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(sys.argv[1], f"after_{epochs}")
        options |= {"max_epochs": epochs, "devices": 1}
        trainer = lightning.Trainer(callbacks=saver, logger=False, **options)
        trainer.fit(model := Model(), ckpt_path=checkpoint, weights_only=True)
        return model.seen

    whole = seen(3)
    assert seen(1) + seen(3, f"{sys.argv[1]}/after_1.ckpt") == whole
    assert seen(3, reload_dataloaders_every_n_epochs=1) == whole
    print(f"\\ndistinct epochs: {len({tuple(whole[n : n + 20]) for n in (0, 20, 40)})}")
"""


def test_lightning_goes_on_with_the_next_epoch(tmp_path):
    assert "distinct epochs: 3" in run_python(LIGHTNING_EPOCHS, tmp_path)

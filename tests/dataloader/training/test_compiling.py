import copy

import pytest
import torch
from torch import nn

from dataloader.training import Trainer
from tests.dataloader.training.toys import copies, network, weights, windows


@pytest.fixture
def graphs(monkeypatch):
    """Those that torch captures, which then run as they are."""
    found, compile = [], torch.compile
    backend = lambda graph, _: found.append(graph) or graph  # noqa: E731
    monkeypatch.setattr(torch, "compile", lambda model: compile(model, backend=backend))
    return found


def test_a_compiled_model_is_unwrapped_for_access_and_saving(graphs):
    (ours := network(windows(), compile=True, dropout=0)).fit((2, "iteration"))
    (plain := network(windows(), dropout=0)).fit((2, "iteration"))
    assert graphs and weights(ours) == weights(plain)
    wrapped = Trainer(torch.compile(plain.model), plain.optimizer)
    assert wrapped.model is plain.model and "0.bias" in wrapped.state_dict()["models"]["main"]


@pytest.mark.parametrize("kind", [nn.ModuleDict, type("Agent", (nn.ModuleDict,), {})])
def test_the_members_of_a_module_dict_are_compiled(graphs, kind):
    class Head(nn.Linear):
        def forward(self, x):
            return x * self.weight + self.bias

    def step(given, batch):
        assert given is model and len(given["b"][:1]) == 1
        return copies(given["a"][0], batch * given.scale)

    model = kind({"a": nn.ModuleList([Head(1, 1)]), "b": nn.Sequential(nn.Tanh())})
    model.scale = nn.Parameter(torch.ones(1))
    optimizer, data = torch.optim.SGD(model.parameters()), [torch.ones(2, 1)]
    trainer = Trainer(model, optimizer, step, data, compile=True)
    trainer.fit((1, "epoch"))
    assert graphs and trainer.model is model
    torch.fx.symbolic_trace(nn.Sequential(model["a"][0]))  # which refuses a compiled module


def test_a_copy_made_in_a_step_runs_its_own_weights(graphs):
    def step(model, batch):
        target = copy.deepcopy(model["memory"])
        for parameter in target.parameters():
            nn.init.zeros_(parameter)
        outputs.append(target(batch)[0])
        return model["memory"](batch)[0].sum()

    outputs, model = [], nn.ModuleDict({"memory": nn.GRU(1, 1)})
    optimizer, data = torch.optim.SGD(model.parameters()), [torch.ones(2, 1)]
    Trainer(model, optimizer, step, data, compile=True).fit((1, "epoch"))
    assert torch.cat(outputs).tolist() == [[0], [0]]

"""NetworkSpec."""

from typing import Any

import pydantic
import torch

from dataloader.training.building.spec import Function, Objects, Spec
from dataloader.training.models import Models


class NetworkSpec(Spec):
    """Its class is called with this spec, or with `args` if there are any."""

    links = ("dataset_spec",)

    dataset_spec: Any = None
    device: Any = None
    network_class: Function = None
    args: Objects = None
    subnets: dict[str, Any] = pydantic.Field(default_factory=dict)
    frozen: list[str] | str | None = None
    invert_frozen: bool = False

    def build(self) -> Any:
        """Without a class, a ModuleDict of the subnets."""
        if self.network_class is None and not self.subnets:
            raise ValueError("no network is named: set network_class in network_args.json")
        if self.network_class is None:
            network = torch.nn.ModuleDict({k: each.build() for k, each in self.subnets.items()})
        else:
            network = (
                self.network_class(self) if self.args is None else self.network_class(**self.args)
            )
        for module in network.values() if isinstance(network, dict) else [network]:
            module.to(self.device)
        if self.frozen:
            Models(network, None, compile=False).freeze(self.frozen, self.invert_frozen)
        return network

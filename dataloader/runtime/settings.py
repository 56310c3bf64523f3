"""What workers take over from the calling interpreter, so that functions give the same there."""

import sys
from typing import NamedTuple, Self

from containers.import_hook import when_imported


class Settings(NamedTuple):
    argv: list[str]  # for modules that read it as they are imported
    torch_dtype: str  # the default one, by name, since a worker may have no need to import torch

    @classmethod
    def current(cls) -> Self:
        dtype = torch.get_default_dtype() if (torch := sys.modules.get("torch")) else "float32"
        return cls(list(sys.argv), str(dtype).removeprefix("torch."))

    def adopt(self) -> None:
        sys.argv[:] = self.argv
        if self.torch_dtype != "float32":
            when_imported("torch", self._set_torch_dtype)

    def _set_torch_dtype(self) -> None:
        torch = sys.modules["torch"]
        torch.set_default_dtype(getattr(torch, self.torch_dtype))

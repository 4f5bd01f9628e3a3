"""qfuse inside PyTorch programs: an engine as a module, and the back end of `torch.compile`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from qfuse._compiled_graph import CompiledGraph
from qfuse._engine import Engine
from qfuse._options import BuildOptions, check_names

__all__ = ["Module", "backend"]


class Module(torch.nn.Module):
    """Stands in for a network wherever a module is expected. It has no parameters, and stays on its
    engine's device."""

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self.engine = engine
        self.eval()

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.engine(*inputs)

    def extra_repr(self) -> str:
        return repr(self.engine)


def backend(
    graph: torch.fx.GraphModule, _examples: Sequence[Any], options: BuildOptions | None = None
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="qfuse", options=...)` calls. The options are those of
    `qfuse.build`."""
    check_names(options or {})
    return CompiledGraph(graph, options or {})

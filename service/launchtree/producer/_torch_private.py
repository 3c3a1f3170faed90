"""The one module that uses PyTorch's private interfaces. It imports PyTorch, so import it only when that is needed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_UNMARKED_WRITES = ("running_mean", "running_var")
"""The batch normalisations update these arguments, and their schemas do not say so."""


def around_operators(before: Callable[..., None], after: Callable[..., None]) -> AbstractContextManager[Any]:
    """While entered, calls `before(name, writes=tensors)` and `after(name, outputs)` around every operator."""
    return _AroundOperators(before, after)


class _AroundOperators(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, before: Callable[..., None], after: Callable[..., None]) -> None:
        super().__init__()
        self._before, self._after = before, after

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name, written = _describe(operator)
        writes = [args[at] if at < len(args) else kwargs.get(key) for at, key in written]
        self._before(name, writes=[tensor for tensor in _tensors(writes) if tensor is not None])
        result = None
        try:
            result = operator(*args, **kwargs)
            return result
        finally:
            self._after(name, list(_tensors(result)))


@lru_cache(maxsize=4096)
def _describe(operator: Any) -> tuple[str, tuple[tuple[int, str], ...]]:
    """Its name without the overload, as in `aten.add_`, and the position and name of each argument that it writes."""
    schema = getattr(operator, "_schema", None)
    if schema is None:
        return str(operator), ()
    written = tuple(
        (at, argument.name)
        for at, argument in enumerate(schema.arguments)
        if (argument.alias_info and argument.alias_info.is_write) or argument.name in _UNMARKED_WRITES
    )
    return schema.name.replace("::", "."), written


def _tensors(value: Any) -> Iterator[Any]:
    """Lists flattened, with None for what is no tensor, so that outputs keep their numbers."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)
    else:
        yield value if isinstance(value, torch.Tensor) else None

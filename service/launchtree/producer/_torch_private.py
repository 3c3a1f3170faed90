"""The one module that uses PyTorch's private interfaces. It imports PyTorch, so import it only when that is needed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_UNMARKED_WRITES = ("running_mean", "running_var")
"""The batch normalisations update these arguments, and their schemas do not say so."""


Hook = Callable[..., None]


def around_operators(before: Hook, after: Hook, replaced: Hook) -> AbstractContextManager[Any]:
    """While entered, calls `before(name, writes=tensors)` and `after(name, outputs)` around every operator.

    If a hook keeps the output of a factory such as `torch.ones`, PyTorch detaches it and gives the program the new
    object. That calls `replaced(old, new)`.
    """
    return _AroundOperators(before, after, replaced)


class _AroundOperators(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, before: Hook, after: Hook, replaced: Hook) -> None:
        super().__init__()
        self._before, self._after, self._replaced = before, after, replaced
        self._just_made: int | None = None

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name, written, is_factory = _describe(operator)
        writes = [args[at] if at < len(args) else kwargs.get(key) for at, key in written]
        self._before(name, writes=[tensor for tensor in _tensors(writes) if tensor is not None])
        result = None
        try:
            result = operator(*args, **kwargs)
            if name == "aten.detach" and id(args[0]) == self._just_made:
                self._replaced(args[0], result)
            self._just_made = id(result) if is_factory else None
            return result
        finally:
            self._after(name, list(_tensors(result)))


@lru_cache(maxsize=4096)
def _describe(operator: Any) -> tuple[str, tuple[tuple[int, str], ...], bool]:
    """Its name without the overload, the position and name of each argument that it writes, and if it is a factory."""
    schema = getattr(operator, "_schema", None)
    if schema is None:
        return str(operator), (), False
    written = tuple(
        (at, argument.name)
        for at, argument in enumerate(schema.arguments)
        if (argument.alias_info and argument.alias_info.is_write) or argument.name in _UNMARKED_WRITES
    )
    return schema.name.replace("::", "."), written, any(argument.name == "pin_memory" for argument in schema.arguments)


def _tensors(value: Any) -> Iterator[Any]:
    """Lists flattened, with None for what is no tensor, so that outputs keep their numbers."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)
    else:
        yield value if isinstance(value, torch.Tensor) else None

"""A collective's element type and size, from its arguments or else from the recorded shapes."""

from typing import Any

from launchtree.importers._numbers import natural
from launchtree.importers.kineto._records import Span, text
from launchtree.wire._limits import MAX_INTEGER

_SPELLINGS = {
    ("bool", 1): (),
    ("uint8", 1): ("byte", "unsigned char"),
    ("int8", 1): ("char", "signed char"),
    ("int16", 2): ("short", "short int"),
    ("uint16", 2): ("unsigned short", "short unsigned int"),
    ("int32", 4): ("int",),
    ("uint32", 4): ("unsigned int",),
    ("int64", 8): ("long", "long int", "long long", "__int64"),
    ("uint64", 8): ("unsigned long", "long unsigned int"),
    ("float16", 2): ("half",),
    ("bfloat16", 2): (),
    ("float32", 4): ("float",),
    ("float64", 8): ("double",),
    ("complex32", 4): ("complexhalf", "complex<half>"),
    ("complex64", 8): ("complexfloat", "complex<float>"),
    ("complex128", 16): ("complexdouble", "complex<double>"),
    ("qint8", 1): (),
    ("quint8", 1): (),
    ("qint32", 4): (),
}
"""Arguments spell a type as PyTorch's enum does, and shapes as the C++ compiler does."""
_DTYPES = {spelling: dtype for dtype, others in _SPELLINGS.items() for spelling in (dtype[0], *others)}
_NO_TENSORS = {"", "scalar", "scalarlist", "tensorlist", "genericlist"}


def _dtype(spelling: object) -> tuple[str | None, int | None]:
    """The name, and the bytes in an element."""
    name = (text(spelling) or "").lower().replace("c10::", "")
    if name in _NO_TENSORS:
        return None, None
    return _DTYPES.get(name) or (name, 1 if name.startswith(("float8", "float4")) else None)


def _listed(span: Span, key: str) -> list[Any]:
    value = span.arg(key) or span.arg(key.capitalize())
    return value if isinstance(value, list) else []


def _elements(shape: object) -> int | None:
    """Of one tensor's shape, or of a list of them."""
    if not isinstance(shape, list):
        return None
    if shape and all(isinstance(part, list) for part in shape):
        parts = [_elements(part) for part in shape]
        return None if None in parts else sum(filter(None, parts))
    elements = 1
    for length in map(natural, shape):
        if length is None or elements * length > MAX_INTEGER:
            return None
        elements *= length
    return elements


def argument_elements(operator: Span, position: int) -> int | None:
    """The elements in one argument of a c10d operator. An empty shape there means that none was recorded."""
    shapes = _listed(operator, "Input Dims")
    return _elements(shapes[position]) if position < len(shapes) and shapes[position] else None


def input_elements(library: Span) -> int | None:
    """The elements in all inputs of an `nccl:` or `gloo:` span."""
    shapes = _listed(library, "Input Dims")
    return _elements(shapes) if shapes else None


def _sized(elements: int | None, spelling: object) -> tuple[int | None, str | None]:
    name, width = _dtype(spelling)
    return (None if elements is None or width is None else natural(elements * width)), name


def size_from_arguments(args: dict[str, Any]) -> tuple[int | None, str | None]:
    """Bytes and dtype."""
    counts = [natural(args.get(key)) for key in ("In msg nelems", "Out msg nelems")]
    return _sized(max((count for count in counts if count is not None), default=None), args.get("dtype"))


def size_from_operators(op: str | None, group_size: int | None, nest: list[Span]) -> tuple[int | None, str | None]:
    """Bytes and dtype, from the tensors of another library's operator. Some take their output first."""
    for operator in nest:
        given = zip(_listed(operator, "Input Dims"), _listed(operator, "Input type"), strict=False)
        tensors = [(_elements(shape), spelling) for shape, spelling in given if shape and _dtype(spelling)[1]]
        if tensors:
            elements, spelling = tensors[0]
            alike = [count for count, other in tensors if count and other == spelling]
            if op == "all_to_all":  # Its buffers are larger than what it sends.
                elements = None
            elif op in ("all_gather", "reduce_scatter") and alike[1:]:
                elements = max(alike)
            elif op == "all_gather":
                elements = elements * group_size if elements and group_size else None
            return _sized(elements, spelling)
    return None, None


def size_from_shapes(
    op: str | None, group_size: int | None, operator: Span | None, library: Span | None
) -> tuple[int | None, str | None]:
    """Bytes and dtype. The library's span shows the inputs; the operator's may show outputs and inputs."""
    if op == "barrier":
        return 0, None
    types = {text(spelling) for spelling in _listed(library, "Input type")} if library else set()
    if library is None or len(types) != 1:
        return None, None
    elements = input_elements(library)
    output, source = (argument_elements(operator, position) if operator else None for position in (0, 1))
    if op in ("all_gather", "gather") and elements is not None:
        if op == "all_gather" and output and output > elements:
            elements = output
        else:
            elements = elements * group_size if group_size else None
    elif op == "scatter" or (op == "reduce_scatter" and output and output == elements):
        elements = output * group_size if output and group_size else None
    elif op in ("all_to_all", "reduce_scatter"):
        elements = max(filter(None, (elements, output, source)), default=elements)
    return _sized(elements, types.pop())

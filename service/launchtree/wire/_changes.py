"""What stage 1 tells stage 2 about a watched tensor."""

from msgspec import Struct

STRAY_WRITE = "stray_write"
BETWEEN_OPERATORS = "between_operators"
NON_FINITE = "non_finite"


class TensorChange(Struct, array_like=True, gc=False):
    """`text` is the finding's sentence, without the rank. Between two operators, `operator` is the later one."""

    tensor: str
    operator: str
    call: int
    cause: str
    text: str

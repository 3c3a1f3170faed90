"""Whole numbers, however a JSON trace spells them."""

from launchtree.wire._limits import MAX_INTEGER


def natural(value: object, most: int = MAX_INTEGER) -> int | None:
    """A whole number that the wire can carry, also where the file quotes it or writes it as `9.0`."""
    if type(value) is str and value.isascii() and value.isdecimal() and len(value) < 20:
        value = int(value)
    if type(value) is float and value.is_integer():
        value = int(value)
    return value if type(value) is int and 0 <= value <= most else None

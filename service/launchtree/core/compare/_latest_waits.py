"""Each rank's latest stretch of waiting, on its own clock. It is plain data."""

from array import array

from msgspec import Struct, field

from launchtree.core.measure._slots import Slots


class LatestWaits(Struct):
    """By slot. A time and a wait together can pass 63 bits."""

    slots: Slots = field(default_factory=Slots)
    from_at: "array[int]" = field(default_factory=lambda: array("Q"))
    until_at: "array[int]" = field(default_factory=lambda: array("Q"))

    def get(self, rank: int) -> tuple[int, int]:
        slot = self.slots.by_rank[rank]
        return self.from_at[slot], self.until_at[slot]

    def set(self, rank: int, from_at: int = 0, until_at: int = 0) -> None:
        if (slot := self.slots.add(rank)) == len(self.from_at):
            self.from_at.append(0)
            self.until_at.append(0)
        self.from_at[slot], self.until_at[slot] = from_at, until_at

"""The contents of cache lines. They are immutable, so a copy is a reference and costs nothing."""

from typing import Final

LINE_BITS: Final = 7
LINE_BYTES: Final = 1 << LINE_BITS
SECTOR_BITS: Final = 5
SECTOR_BYTES: Final = 1 << SECTOR_BITS
SECTORS: Final = LINE_BYTES // SECTOR_BYTES
ALL_SECTORS: Final = (1 << SECTORS) - 1
EVERY_BYTE: Final = b"\xff" * LINE_BYTES

_SECTOR_MASKS: Final = [
    b"".join([bytes([255 * (sectors >> index & 1)]) * SECTOR_BYTES for index in range(SECTORS)])
    for sectors in range(ALL_SECTORS + 1)
]


def count(sectors: int) -> int:
    return (sectors & 1) + (sectors >> 1 & 1) + (sectors >> 2 & 1) + (sectors >> 3)


def blend(old: bytes, new: bytes, mask: bytes) -> bytes:
    """`new` in the bytes where `mask` is 0xff, and `old` in the others."""
    if mask == EVERY_BYTE:
        return new
    base = int.from_bytes(old, "little")
    change = (base ^ int.from_bytes(new, "little")) & int.from_bytes(mask, "little")
    return (base ^ change).to_bytes(LINE_BYTES, "little")


def blend_sectors(old: bytes, new: bytes, sectors: int) -> bytes:
    return old if old is new else blend(old, new, _SECTOR_MASKS[sectors])

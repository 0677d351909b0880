"""Ties buffers to the core's regions, and keeps each L2 warm from one launch to the next."""

from collections import defaultdict

import numpy as np

from ptxsim.config.settings import Settings
from ptxsim.functional.memory.address_space import AddressSpace
from ptxsim.functional.memory.buffers import BYTE, LOCAL_REGION, Buffer, region_base
from ptxsim.functional.operations import Extent
from ptxsim.timing.core.lines import LINE_BITS
from ptxsim.timing.core.links import Links
from ptxsim.timing.memory.l2_contents import Contents, Tags
from ptxsim.timing.memory.regions import Region

_LOCAL_BASE = region_base(LOCAL_REGION)


class WarmL2:
    """What one L2 holds between launches."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.contents = Contents(settings)
        self._tags: dict[int, Tags] = {}  # by the address of a buffer

    def tags_of(self, buffer: Buffer) -> Tags:
        return self._tags.setdefault(
            buffer.base, Tags(buffer.base >> LINE_BITS, buffer.size, self.contents.sides)
        )

    def forget(self, freed: list[int]) -> None:
        """Buffers that have been freed, as host arrays are after each launch, leave no trace."""
        gone = [base for base in (_LOCAL_BASE, *freed) if base in self._tags]
        if len(gone) == len(self._tags):
            self.contents, self._tags = Contents(self._settings), {}
        else:
            for base in gone:
                self.contents.forget(self._tags.pop(base))


class GlobalMemory:
    """Of all the GPUs, for one busy period. `l2s` are by home, and `origin` is the system's cycle."""

    def __init__(self, space: AddressSpace, l2s: defaultdict[int, WarmL2], origin: int) -> None:
        self._space = space
        self._l2s = l2s
        self._origin = origin
        self._links: defaultdict[int, Links] = defaultdict(Links)
        self._regions: dict[Buffer, Region] = {}

    def contents_of(self, home: int) -> Contents:
        contents = self._l2s[home].contents
        contents.cycles_before = self._origin
        return contents

    def links_of(self, home: int) -> Links:
        return self._links[home]

    def local_region(self, gpu: int) -> Region:
        buffer = Buffer("local memory", np.zeros(0, BYTE), base=_LOCAL_BASE)
        buffer.home = gpu
        return self._new_region(buffer)

    def region(self, buffer: Buffer) -> Region:
        if buffer not in self._regions:
            self._regions[buffer] = self._new_region(buffer)
        return self._regions[buffer]

    def _new_region(self, buffer: Buffer) -> Region:
        if buffer.is_shared_with_host:  # its region counts as written from the start
            self._space.open_for_writing(buffer)
        return Region(buffer, self._l2s[buffer.home].tags_of(buffer), self._space.open_for_writing)

    def region_at(self, base: int) -> Region:
        buffer = self._space.near(base)
        assert buffer is not None
        return self.region(buffer)

    def note_copy(self, target: Extent) -> None:
        """Lines that L1s hold must keep their old bytes."""
        if region := self._regions.get(target.buffer):
            region.note_copy(target.offset, target.end - target.offset)

    def close(self) -> None:
        for region in self._regions.values():
            region.close()

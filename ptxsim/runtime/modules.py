"""The device code that a program registers as it starts. Each piece is loaded when first used."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ptxsim.device import Kernel
from ptxsim.functional.decode import decode
from ptxsim.functional.image import Image, element_dtype
from ptxsim.functional.memory import Buffer
from ptxsim.ptx import syntax
from ptxsim.ptx.parse import parse, without_garbage_collection
from ptxsim.ptx.types import DType
from ptxsim.rig import Rig
from ptxsim.toolchain.fatbin import no_ptx, ptx_for

DEFAULT_SHARED_LIMIT = 48 << 10  # more than this, a kernel must ask for

Share = Callable[[str, int, DType], Buffer]


@dataclass
class Unit:
    """The device code of one source file."""

    fatbin: bytes
    managed: dict[str, int] = field(default_factory=dict)  # where the host keeps each one's address
    image: Image | None = None

    def load(self, device: Rig, program_name: str, share: Share) -> Image:
        architecture = device.machine.architecture
        if not (ptx := ptx_for(self.fatbin, architecture)):
            raise no_ptx(f"a part of {program_name}", architecture)
        tree = parse(ptx.text(), f"{program_name}[ptx]")
        managed = self.managed

        class SharingImage(Image):
            def _allocate(self, variable: syntax.Variable) -> Buffer:
                if variable.name in managed:
                    return share(variable.name, variable.size, element_dtype(variable))
                return super()._allocate(variable)

        return SharingImage(tree, device.memory)


@dataclass
class Symbol:
    """A variable, which the program names by the address of its shadow on the host."""

    unit: Unit
    name: str


@dataclass
class Entry(Symbol):
    """A kernel, which the program names by the address of its stub."""

    kernel: Kernel | None = None
    dynamic_shared_limit: int | None = None  # if the program has set one
    carveout: int = -1

    def decoded(self, device: Rig, image: Image) -> Kernel:
        if not self.kernel:
            with without_garbage_collection():
                self.kernel = Kernel(device, decode(image, image.module.kernel(self.name), device.machine))
        return self.kernel

    def most_dynamic_shared(self, kernel: Kernel) -> int:
        if self.dynamic_shared_limit is None:
            return max(DEFAULT_SHARED_LIMIT - kernel._program.static_shared.size, 0)
        return self.dynamic_shared_limit

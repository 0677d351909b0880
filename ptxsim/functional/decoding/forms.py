"""Instruction declarations, in the manual's notation.

    @instruction("mul.wide.type d:wide, a, b", type="u16 u32 s16 s32")

`.type` stands for one of the words given under that name, `{.sat}` is optional, and anything else
is literal. Modifiers may come in any order, apart from types and layouts. An operand has the type
`.type` unless it names another (`c:pred`), `d|p` is a pair, `a*4` a vector and `b?` optional.
A form that nothing declares is refused.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

from ptxsim.config.features import Feature
from ptxsim.ir.ops import Op
from ptxsim.ptx.syntax import Label, Operand, Pair
from ptxsim.ptx.types import TYPES, Type

Lowering = Callable[..., Op | Sequence[Op | Label]]  # the last is an op

_SLOT = re.compile(r"\.([\w:]+)")
_OPERAND = re.compile(r"\[?(\w+)\]?(\|\w+\??)?(?::(\w+))?(?:\*(\d+))?(\?)?")


_SLOT_NAMES: set[str] = set()


@dataclass(frozen=True, eq=False)
class Form:
    """An instruction's modifiers, as attributes: a Type, a word, True, or None where absent."""

    opcode: str
    modifiers: tuple[tuple[str, Any], ...]

    def __post_init__(self) -> None:
        vars(self).update(self.modifiers)

    def __getattr__(self, name: str) -> Any:
        if name not in _SLOT_NAMES:
            raise AttributeError(f"no instruction has a modifier called {name}")
        return vars(self).setdefault(name, None)


@lru_cache(maxsize=4096)
def form_with(opcode: str, **modifiers: Any) -> Form:
    """For an instruction that is defined in terms of another."""
    return Form(opcode, tuple(modifiers.items()))


class Slot(NamedTuple):
    name: str
    words: tuple[str, ...]
    is_optional: bool


class OperandSpec(NamedTuple):
    name: str
    pair: str | None
    type_name: str | None
    length: str | None
    optional: str | None

    def type_in(self, form: Form) -> Type:
        name = self.type_name or "type"
        type_: Type = form.type.wide if name == "wide" else TYPES.get(name) or getattr(form, name)
        return type_

    def admits(self, operand: Operand) -> bool:
        return bool(self.pair) if isinstance(operand, Pair) else not self.pair or "?" in self.pair


def _keeps_its_order(word: str) -> bool:
    return word in TYPES or word in ("row", "col")


@dataclass(eq=False)
class Declaration:
    syntax: str
    choices: dict[str, str]
    lower: Lowering
    cost: str
    needs: Feature | Callable[[Form], Feature]
    legal: Callable[[Form], object] | None

    @cached_property
    def opcode(self) -> str:
        return re.split(r"[.{ ]", self.syntax, maxsplit=1)[0]

    @property
    def family(self) -> str:
        """The name of the file in isa/ that declares it."""
        function = self.lower.args[0] if isinstance(self.lower, partial) else self.lower
        return str(function.__module__).rpartition(".")[2]

    @cached_property
    def slots(self) -> list[Slot]:
        parts = re.findall(r"(\{?)\.([\w:]+)", self.syntax.partition(" ")[0])
        return [Slot(name, (*self.choices.get(name, name).split(),), bool(brace)) for brace, name in parts]

    @cached_property
    def operands(self) -> list[OperandSpec]:
        return [OperandSpec(*found.groups()) for found in _OPERAND.finditer(self.syntax.partition(" ")[2])]

    def form_of(self, modifiers: list[str]) -> Form | None:
        spelling = self.syntax + " ".join(self.choices.values())
        if not all(map(spelling.__contains__, modifiers)):  # most fail here, and their slots are never read
            return None
        free = list(self.slots)
        filled: dict[str, Any] = {}
        for word in modifiers:
            slot = next((slot for slot in free if word in slot.words), None)
            if slot is None:
                return None
            skipped = free[: free.index(slot)] if _keeps_its_order(word) else []
            if any(_keeps_its_order(s.words[0]) and not s.is_optional for s in skipped):
                return None
            free.remove(slot)
            filled[slot.name] = TYPES.get(word, word) if slot.name in self.choices else True
        form = Form(self.opcode, tuple(filled.items()))
        is_whole = all(slot.is_optional for slot in free)
        return form if is_whole and (self.legal is None or self.legal(form)) else None

    def admits(self, operands: list[Operand]) -> bool:
        required = sum(not spec.optional for spec in self.operands)
        fits = required <= len(operands) <= len(self.operands)
        return fits and all(map(OperandSpec.admits, self.operands, operands))


DECLARATIONS: dict[str, list[Declaration]] = {}


def register(declaration: Declaration) -> None:
    DECLARATIONS.setdefault(declaration.opcode, []).append(declaration)
    _SLOT_NAMES.update(_SLOT.findall(declaration.syntax.partition(" ")[0]))

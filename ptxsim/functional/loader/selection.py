"""Finds the declaration that an instruction fits, or says why none does."""

from functools import lru_cache

from ptxsim.common.errors import suggestion
from ptxsim.config.features import Feature, supports, why_missing
from ptxsim.functional import isa  # noqa: F401  (importing it declares the instructions)
from ptxsim.functional.decoding.forms import DECLARATIONS, Declaration, Form, OperandSpec
from ptxsim.ptx.syntax import BadStatement, Instruction

# Instructions of the manual that may have no declaration; those are unsupported, not unknown.
OPTIONAL_INSTRUCTIONS = "istypep"
_MODIFIERS = {
    Feature.BF16: "bf16 bf16x2",
    Feature.CLUSTERS: "cluster shared::cluster",
    Feature.DPX: "u16x2 s16x2",
    Feature.FLOAT_CLAMPS: "NaN relu",
    Feature.FP8: "e4m3 e5m2 e4m3x2 e5m2x2",
    Feature.L2_PREFETCH: "L2::64B L2::128B",
    Feature.L2_RESIDENCY: "L2::256B L2::cache_hint",
    Feature.TF32: "tf32",
    Feature.XORSIGN: "xorsign",
}
_MODIFIER_NEEDS = {word: feature for feature, words in _MODIFIERS.items() for word in words.split()}
_selected: dict[tuple[object, ...], tuple[Declaration, Form]] = {}


@lru_cache(maxsize=4096)
def candidates(name: str) -> list[tuple[Declaration, Form, Feature]]:
    """The declarations that a name fits, each with its form and the features that it needs."""
    opcode, *modifiers = name.split(".")
    found = []
    for declaration in DECLARATIONS.get(opcode, []):
        if form := declaration.form_of(modifiers):
            needs = declaration.needs(form) if callable(declaration.needs) else declaration.needs
            for word in _MODIFIER_NEEDS.keys() & modifiers:
                needs |= _MODIFIER_NEEDS[word]
            found.append((declaration, form, needs))
    return found


def form_of(name: str) -> Form:
    """Of an instruction that has been decoded."""
    return candidates(name)[0][1]


def select(instruction: Instruction, gpu: str, architecture: int) -> tuple[Declaration, Form]:
    """The answer depends only on the name and on the kinds of the operands."""
    key = instruction.name, architecture, *map(type, instruction.operands)
    found = _selected.get(key)
    if not found:
        if len(_selected) > 4096:
            _selected.clear()
        found = _selected[key] = _select(instruction, gpu, architecture)
    return found


def _select(instruction: Instruction, gpu: str, architecture: int) -> tuple[Declaration, Form]:
    name = instruction.name
    fitting = candidates(name)
    if not fitting:
        raise BadStatement(_why_undeclared(name))
    for declaration, form, needs in fitting:
        if declaration.admits(instruction.operands):
            _check_cache_modifiers(instruction, declaration, form)
            if not supports(architecture, needs):
                raise BadStatement(why_missing(name, needs, gpu, architecture))
            return declaration, form
    shapes = (", ".join(_shown(spec) for spec in found.operands) or "none" for found, *_ in fitting)
    expected = " or ".join(dict.fromkeys(shapes))
    raise BadStatement(f"wrong operands for {name}: it takes {expected}, and has {len(instruction.operands)}")


def _check_cache_modifiers(instruction: Instruction, declaration: Declaration, form: Form) -> None:
    """The rules that all the instructions with such modifiers share."""
    modifiers, specs = instruction.name.split("."), declaration.operands
    if form.space and "global" not in modifiers:
        for word in (word for word in modifiers if word.startswith(("L1::", "L2::"))):
            raise BadStatement(f".{word} is for global memory, not .{form.space}")
    if specs and specs[-1].name == "policy":
        if "L2::cache_hint" not in modifiers and len(instruction.operands) == len(specs):
            raise BadStatement("a cache policy as the last operand needs .L2::cache_hint")
        if "L2::cache_hint" in modifiers and len(instruction.operands) == sum(not s.optional for s in specs):
            raise BadStatement(".L2::cache_hint needs a cache policy as the last operand")


def _shown(spec: OperandSpec) -> str:
    return f"{{{spec.name}}}" if spec.optional else spec.name + (spec.pair or "").rstrip("?")


def _why_undeclared(name: str) -> str:
    opcode, *modifiers = name.split(".")
    if opcode not in DECLARATIONS:
        if opcode in OPTIONAL_INSTRUCTIONS.split():
            return f"unsupported instruction {name}"
        return f"unknown instruction {name}{suggestion(opcode, DECLARATIONS)}"
    known = {word for found in DECLARATIONS[opcode] for slot in found.slots for word in slot.words}
    if strange := [word for word in modifiers if word not in known]:
        return f"unsupported instruction {name}: no supported form of {opcode} has .{strange[0]}"
    return f"unsupported instruction {name}: a modifier is missing, or these do not go together"

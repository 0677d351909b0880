"""The decorators that declare instructions, in the notation that forms.py describes."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

from ptxsim.config.features import Feature
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import Declaration, Form, register
from ptxsim.ir.operands import Sink, Source, Target, Targets, meaning
from ptxsim.ir.ops import Compute, Op
from ptxsim.ptx.syntax import Operand, Pair
from ptxsim.ptx.types import PRED, Type

Function = TypeVar("Function", bound=Callable[..., Any])


def lowering(
    syntax: str,
    *,
    cost: str = "int",
    needs: Feature | Callable[[Form], Feature] = Feature.NONE,
    legal: Callable[[Form], object] | None = None,
    **choices: str,
) -> Callable[[Function], Function]:
    """Declare a form whose function takes a Decoder and the operands as written, and builds the ops.

    `cost` is a row of the preset's cost table; "float" picks one by the type. `needs` is what a GPU
    must have, and `legal` rules out combinations of modifiers.
    """

    def declare(function: Function) -> Function:
        register(Declaration(syntax, choices, function, cost, needs, legal))
        return function

    return declare


def instruction(syntax: str, **options: Any) -> Callable[[Function], Function]:
    """Declare a form whose function takes the Form and the sources' Lanes, and returns the result."""

    def declare(function: Function) -> Function:
        lowering(syntax, **options)(partial(_lower_function, function))
        return function

    return declare


def _lower_function(function: Callable[..., Any], decoder: Decoder, *operands: Operand) -> Op:
    target, sources = bind(decoder, operands)
    return Compute(decoder.origin, meaning(function, decoder.form), sources, target)


@lru_cache(maxsize=4096)
def _operand_types(declaration: Declaration, form: Form) -> list[tuple[Type, int]]:
    """Each with its length if it is a vector, or else 0."""
    return [(spec.type_in(form), int(spec.length or 0)) for spec in declaration.operands]


def bind(decoder: Decoder, operands: Sequence[Operand]) -> tuple[Target, list[Source]]:
    """The destination and the sources, with the types that the declaration gives them."""
    types = _operand_types(decoder.declaration, decoder.form)
    sources: list[Source] = []
    for place in range(1, len(operands)):
        type_, length = types[place]
        operand = operands[place]
        sources.append(decoder.sources(operand, type_, length) if length else decoder.source(operand, type_))
    destination, (type_, length) = operands[0], types[0]
    if isinstance(destination, Pair):
        pair = [decoder.target(destination.first, type_), decoder.target(destination.second, PRED)]
        return Targets(pair), sources
    if length:
        return decoder.targets(destination, type_, length), sources
    target = decoder.target(destination, type_)
    return Targets([target, Sink()]) if decoder.declaration.operands[0].pair else target, sources

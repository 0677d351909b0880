"""Fuses mul and add or sub into one fma where ptxas does; docs/numerics.md has the rules."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from ptxsim.functional.decoding.forms import Form
from ptxsim.functional.decoding.program import Program
from ptxsim.functional.isa.floating import fma, negated
from ptxsim.functional.loader.known_loops import KnownLoop, known_loops
from ptxsim.functional.loader.selection import form_of
from ptxsim.functional.native.lanes import Lanes
from ptxsim.ir.blocks import liveness_of, straight_runs
from ptxsim.ir.control import Block
from ptxsim.ir.operands import Constant, Derived, Register, Source, Targets, meaning
from ptxsim.ir.ops import Compute, Op, Origin, only_counted, step_back, touched_by

Replacements = dict[Op, list[Op]]


@dataclass(slots=True, eq=False)
class _Product:
    mul: Compute
    form: Form
    position: int
    moves: list[Op] = field(default_factory=list)  # the movs and negs that pass it on
    is_fusable: bool = True
    uses: int = 0
    fused_uses: int = 0
    is_clobbered: bool = False  # a factor's register is overwritten before one of the uses


class _Term(NamedTuple):
    product: _Product
    is_negated: bool


@dataclass(slots=True, eq=False)
class _Sum:
    add: Compute
    form: Form
    terms: dict[int, _Term]  # by operand
    fused: int | None = None


def fuse(program: Program, entry: Block, blocks: list[Block]) -> None:
    """Rewrite the blocks of one function, before they are arranged."""
    if not program.machine.settings.fuse_multiply_add or program.module.is_debug:
        return
    if not program.kernel.function.forbids_unrolling:
        _unroll_where_products_cross(list(known_loops(entry, blocks)), blocks)
    promising = []
    for run in straight_runs(blocks, [entry]):
        names = {op.instruction.name for block in run for op in block.ops if isinstance(op, Compute)}
        if {"mul", "add"} <= {_role_by_name(name)[0] for name in names}:
            promising.append(run)
    live_after = liveness_of(blocks).after if promising else {}
    for run in promising:
        ops = [op for block in run for op in block.ops]
        sums = _find_sums(ops, live_after[run[-1]].among(touched_by(ops)))
        _choose(sums)
        replacements = _rewrite(program, sums)
        for block in run if replacements else ():
            block.ops = [new for op in block.ops for new in replacements.get(op, (op,))]


def _unroll_where_products_cross(loops: list[KnownLoop], blocks: list[Block]) -> None:
    """ptxas fuses after it has unrolled. That matters only to products that pass a loop's start or end."""
    products = {
        loop: {r for op in (*loop.before.ops, *loop.body.ops) if _role(op)[0] == "mul" for r in op.writes}
        for loop in loops
    }
    live_after = liveness_of(blocks).after if any(products.values()) else {}
    for loop, registers in products.items():
        for op in (*loop.before.ops, *loop.body.ops):
            if _role(op)[0] == "move" and op.reads & registers:
                registers |= op.writes
        if registers and live_after[loop.body].among(registers):
            loop.write_out()


_NO_ROLE = "", Form("", ())


def _role(op: Op) -> tuple[str, Form]:
    """The part that an op can play in a fusion (mul, add, move, or none), and its form."""
    return _role_by_name(op.instruction.name) if isinstance(op, Compute) else _NO_ROLE


@lru_cache(maxsize=4096)
def _role_by_name(name: str) -> tuple[str, Form]:
    opcode = name.partition(".")[0]
    if opcode not in ("mul", "add", "sub", "neg", "mov"):
        return _NO_ROLE
    form = form_of(name)
    if opcode != "mov" and (not form.type.is_float or form.rnd or (opcode == "mul" and form.sat)):
        return _NO_ROLE
    return {"mul": "mul", "add": "add", "sub": "add"}.get(opcode, "move"), form


@lru_cache(maxsize=4096)
def _is_expanded(name: str) -> bool:
    """ptxas turns these into calls or branches, and fuses nothing across them."""
    if name.partition(".")[0] not in ("div", "rem", "rcp", "sqrt", "rsqrt"):
        return False
    form = form_of(name)
    if form.opcode == "rsqrt":
        return form.type.bits == 64 and not form.ftz
    return bool(form.rnd) if form.type.is_float else form.type.bits != 32


def _dead_code(ops: list[Op], live_after: set[int]) -> set[Op]:
    live, dead = set(live_after), set()
    for op in reversed(ops):
        if op.is_pure and live.isdisjoint(op.writes):
            dead.add(op)
            continue
        step_back(live, op)
    return dead


def _find_sums(ops: list[Op], live_after: set[int]) -> list[_Sum]:
    """Follow each product to its uses. One that anything but a sum needs is not fusable."""
    held: dict[int, _Term] = {}  # by register
    constants: set[int] = set()
    last_written: dict[int, int] = {}
    last_branch = -1
    sums = []
    dead = _dead_code(ops, live_after)
    for position, op in enumerate(ops):
        if op in dead:  # ptxas drops it, but here it runs, and may overwrite a factor
            for register in op.writes:
                last_written[register] = position
            continue
        role, form = _role(op)
        takes_product = False
        for register in op.reads | op.writes if op.guard else op.reads:
            if register in held:
                takes_product, product = True, held[register].product
                is_kept = bool(op.guard) and register in op.writes
                if is_kept or product.position < last_branch or not _may_take(op, product):
                    product.is_fusable = False

        result, is_constant = None, False
        if role and isinstance(op, Compute):
            terms = _terms_of(op, held) if takes_product else {}
            is_constant = not op.guard and op.reads <= constants and _is_plain(op)
            if role == "add" and terms:
                sums.append(_Sum(op, form, terms))
                _count_uses([term.product for term in terms.values()], last_written)
            elif role == "mul" and not op.guard and not is_constant:
                result = _Term(_Product(op, form, position), False)
            elif role == "move" and terms and terms[0].product.is_fusable:
                result = _Term(terms[0].product, terms[0].is_negated != (form.opcode == "neg"))
                result.product.moves.append(op)

        for register in op.writes:
            last_written[register] = position
            if is_constant:
                constants.add(register)
            else:
                constants.discard(register)
            if result:
                held[register] = result
            elif register in held:
                del held[register]
        if (op.guard and not op.is_pure) or _is_expanded(op.instruction.name):
            last_branch = position
    for register in live_after & held.keys():
        held[register].product.is_fusable = False
    return sums


def _terms_of(op: Compute, held: dict[int, _Term]) -> dict[int, _Term]:
    return {index: held[r] for index, source in enumerate(op.sources) for r in source.registers if r in held}


def _is_plain(op: Compute) -> bool:
    return isinstance(op.target, Register) and all(isinstance(s, Register | Constant) for s in op.sources)


def _may_take(op: Op, product: _Product) -> bool:
    """Whether an op that reads a product can do without its rounded value."""
    role, form = _role(op)
    if role == "add":
        return form.type is product.form.type and form.ftz == product.form.ftz
    if role != "move" or op.guard or not (isinstance(op, Compute) and _is_plain(op)):
        return False
    return form.opcode == "mov" or (form.type is product.form.type and (product.form.ftz or not form.ftz))


def _count_uses(products: list[_Product], last_written: dict[int, int]) -> None:
    for product in products:
        product.uses += 1
        product.is_fusable &= products.count(product) == 1
        for factor in product.mul.reads:
            product.is_clobbered |= last_written.get(factor, -1) >= product.position


def _choose(sums: list[_Sum]) -> None:
    """Products with one use go first. Of two, a sum takes the less used, and the other stays rounded."""
    for shared in (False, True):
        for sum_ in [sum_ for sum_ in sums if sum_.fused is None]:
            products = {index: term.product for index, term in sum_.terms.items()}
            options = [(p.uses, i) for i, p in products.items() if p.is_fusable and (p.uses > 1) == shared]
            if options:
                sum_.fused = min(options)[1]
                products.pop(sum_.fused).fused_uses += 1
                for other in products.values():
                    other.is_fusable = False


def _rewrite(program: Program, sums: list[_Sum]) -> Replacements:
    replacements: Replacements = {}
    factors: dict[_Product, list[Source]] = {}
    for sum_ in sums:
        if sum_.fused is None:
            continue
        add, form, (product, is_negated) = sum_.add, sum_.form, sum_.terms[sum_.fused]
        if product not in factors:
            factors[product] = _keep_factors(program, product, replacements)
        (a, b), c = factors[product], add.sources[1 - sum_.fused]
        if is_negated != (form.opcode == "sub" and sum_.fused == 1):
            a = Derived(meaning(negated), a)
        if form.opcode == "sub" and sum_.fused == 0:
            c = Derived(meaning(negated), c)
        fused = Compute(
            Origin(add.instruction, add.guard, add.cost), meaning(fma, form), [a, b, c], add.target
        )
        fused.is_counted = add.is_counted
        replacements[add] = [fused]
    return replacements


def _both(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    return a, b


def _keep_factors(program: Program, product: _Product, replacements: Replacements) -> list[Source]:
    """Where the sums find the factors. A product that all of them fuse is counted, but never formed."""
    mul, type_ = product.mul, product.form.type
    replacements[mul] = [mul]
    if product.fused_uses == product.uses:
        for op in (mul, *product.moves):
            replacements[op] = [only_counted(op)]
    if not product.is_clobbered:
        return list(mul.sources)
    copies = [Register(program.new_register(type_.raw), type_.raw, type_) for _ in mul.sources]
    copy = Compute(Origin(mul.instruction, None, "move"), meaning(_both), mul.sources, Targets(copies))
    replacements[mul].insert(0, copy)
    return list(copies)

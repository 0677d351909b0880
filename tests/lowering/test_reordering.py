"""Timed mode reorders arithmetic around loads, and registers share places in the register file.

Random programs that reuse a few registers must give what running each thread alone gives.
"""

import os
import random

import numpy as np
import pytest
from harness import launch

from ptxsim.functional.codegen import hot_blocks

REGISTERS, CELLS, WORD = 5, 4, 0xFFFFFFFF
SPACES = {"global": "%rd0", "shared": "%rd1", "local": "%rd2"}
SETUP = f"""
    .shared .align 4 .b32 s[{70 * CELLS}]; .local .align 4 .b32 l[{CELLS}];
    mad.wide.u32 %rd0, %i, {4 * CELLS}, %memory; mov.u64 %rd1, s; mad.wide.u32 %rd1, %t, {4 * CELLS}, %rd1;
    mov.u64 %rd2, l; mov.u64 %rd10, %rd0; cvta.shared.u64 %rd11, %rd1; cvta.local.u64 %rd12, %rd2;
    mad.wide.u32 %rd3, %i, {4 * REGISTERS}, %out; mov.u32 %r20, 0;
    {"".join(f"st.shared.u32 [%rd1+{4 * c}], {c}; st.local.u32 [%rd2+{4 * c}], {c};" for c in range(CELLS))}
    {"".join(f"mad.lo.u32 %r{r}, %i, {2 * r + 1}, {r};" for r in range(REGISTERS))}
"""


def statement(choose, length):
    """Some PTX, and a function of a thread's registers and memory that does the same."""
    d, a, b, guard = (choose.randrange(REGISTERS) for _ in range(4))
    bit, cell, space = choose.randrange(4), choose.randrange(CELLS), choose.choice(list(SPACES))
    test = f"and.b32 %r10, %r{guard}, {1 << bit}; setp.ne.u32 %p0, %r10, 0;"
    fixed = f"[{SPACES[space]}+{4 * cell}]"
    indexed = f"and.b32 %r11, %r{a}, {CELLS - 1}; mad.wide.u32 %rd4, %r11, 4, {SPACES[space]};"
    generic = f"""and.b32 %r11, %r{a}, 3; setp.eq.u32 %p1, %r11, 1; selp.b64 %rd4, %rd11, %rd10, %p1;
        setp.eq.u32 %p1, %r11, 2; selp.b64 %rd4, %rd12, %rd4, %p1;"""
    kinds = [
        "mad",
        "mov",
        "constant",
        "load",
        "load",
        "load",
        "indexed",
        "generic",
        "store",
        "atomic",
        "branch",
    ]
    kind, target, constant = choose.choice(kinds), choose.randrange(length + 1), choose.randrange(99)
    before, instruction = {
        "mad": ("", f"mad.lo.u32 %r{d}, %r{a}, 3, %r{b};"),
        "mov": ("", f"mov.u32 %r{d}, %r{a};"),
        "constant": ("", f"mov.u32 %r{d}, {constant};"),
        "load": ("", f"ld.{space}.u32 %r{d}, {fixed};"),
        "indexed": (indexed, f"ld.{space}.u32 %r{d}, [%rd4];"),
        "generic": (generic, f"ld.u32 %r{d}, [%rd4+{4 * cell}];"),
        "store": ("", f"st.{space}.u32 {fixed}, %r{a};"),
        "atomic": ("", f"atom.global.add.u32 %r{d}, [%rd0+{4 * cell}], %r{a};"),
        "branch": ("add.u32 %r20, %r20, 1; setp.lt.and.u32 %p0, %r20, 9, %p0;", f"bra L{target};"),
    }[kind]
    is_guarded = kind == "branch" or choose.random() < 0.3

    def run(r, memory):
        memory["branches"] += kind == "branch"
        if is_guarded and not r[guard] >> bit & 1:
            return None
        match kind:
            case "mad" | "mov" | "constant":
                r[d] = {"mad": 3 * r[a] + r[b] & WORD, "mov": r[a], "constant": constant}[kind]
            case "load" | "indexed":
                r[d] = memory[space][cell if kind == "load" else r[a] % CELLS]
            case "generic":
                r[d] = memory[("global", "shared", "local", "global")[r[a] & 3]][cell]
            case "store":
                memory[space][cell] = r[a]
            case "atomic":
                r[d], memory["global"][cell] = memory["global"][cell], memory["global"][cell] + r[a] & WORD
        return target if kind == "branch" and memory["branches"] < 9 else None

    return f"{test * is_guarded} {before} {'@%p0' * is_guarded} {instruction}", run


def run_alone(program, thread, cells):
    registers = [thread * (2 * r + 1) + r for r in range(REGISTERS)]
    memory = {"global": cells, "shared": list(range(CELLS)), "local": list(range(CELLS)), "branches": 0}
    place = 0
    while place < len(program):
        jump = program[place][1](registers, memory)
        place = place + 1 if jump is None else jump
    return registers, cells


@pytest.mark.parametrize("seed", range(int(os.environ.get("PTXSIM_PROGRAMS", "25"))))
def test_random_programs_match_one_thread_at_a_time(mode, seed):
    choose = random.Random(seed)
    program = [statement(choose, 24) for _ in range(24)]
    body = SETUP + "".join(f"\nL{place}: {text}" for place, (text, _) in enumerate(program))
    body += "\nL24:" + "".join(f"st.global.u32 [%rd3+{4 * r}], %r{r};" for r in range(REGISTERS))
    memory = np.random.default_rng(seed).integers(0, WORD, (3 * 70, CELLS), np.uint32)
    out = np.zeros((len(memory), REGISTERS), np.uint32)
    expected = [run_alone(program, thread, cells) for thread, cells in enumerate(memory.tolist())]
    config = {"sm.count": 1, "sm.max_blocks": 2}
    report = launch(
        body, {"memory": memory, "out": out}, grid=3, block=70, mode=mode, seed=seed % 3, config=config
    )
    assert list(zip(out.tolist(), memory.tolist(), strict=True)) == expected
    assert not report.findings


@pytest.mark.parametrize("seed", range(8))
def test_basic_blocks_that_are_compiled_whole_give_the_same(seed, monkeypatch):
    compiled, link = [], hot_blocks.address_of
    for runs in ("_RUNS_BEFORE_LOADING", "_RUNS_BEFORE_COMPILING", "_RUNS_TO_PAY_OFF"):
        monkeypatch.setattr(hot_blocks, runs, 1)
    monkeypatch.setattr(hot_blocks, "address_of", lambda recipe: compiled.append(recipe) or link(recipe))
    test_random_programs_match_one_thread_at_a_time("functional", seed)
    assert compiled

"""Reads PTX files and text, and explains what is wrong with those that do not parse."""

import re
import threading
from functools import cache
from os import PathLike
from pathlib import Path

import numpy as np
from lark import Lark, UnexpectedInput, UnexpectedToken

from ptxsim.errors import PtxError
from ptxsim.ptx.syntax import BadStatement, Module
from ptxsim.ptx.tree_builder import TreeBuilder

MAX_BYTES = 64 << 20
MAX_NESTING = 200

_PROSE = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"', re.DOTALL)
_NESTING_STEP = bytes(1 if c in b"{([" else 255 if c in b"})]" else 0 for c in range(256))
_builder = TreeBuilder()
_builder_lock = threading.Lock()


@cache
def _parser() -> Lark:
    package = Path(__file__).parents[1]
    root = package if (package / "grammars").is_dir() else package.parent  # a wheel, or a checkout
    grammar = (root / "grammars" / "ptx.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", transformer=_builder)


def parse_file(path: str | PathLike[str]) -> Module:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PtxError(f"{path}: {error.strerror}") from None
    _check_size(len(data), str(path))
    return parse(data.decode("utf-8", errors="replace"), str(path))


def parse(text: str, path: str = "<source>") -> Module:
    _check_size(len(text), path)
    module = Module(path, re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff").rstrip("\0\r\n")))
    _check_outline(module)
    with _builder_lock:
        _builder.begin(module)
        session = _parser().parse_interactive(module.text)
        try:
            session.resume_parse()
        except UnexpectedInput as error:
            raise _syntax_error(module, error) from None
        except BadStatement as problem:
            assert session.lexer_thread.state
            raise module.error(session.lexer_thread.state.line_ctr.line, problem) from None
    return module


def _check_size(size: int, path: str) -> None:
    if size > MAX_BYTES:
        raise PtxError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB of PTX")


def _check_outline(module: Module) -> None:
    """Refuse, faster than a parse would, what is plainly not PTX or is nested too deep."""
    if "\0" in module.text:
        raise PtxError(f"{module.path}: a binary or UTF-16 file, not PTX text in ASCII or UTF-8")
    code = _PROSE.sub(lambda prose: "\n" * prose[0].count("\n"), module.text)
    first = re.search(r"\S+", code)
    if not first:
        raise PtxError(f"{module.path}: the file is empty, or holds only comments")
    if first[0] != ".version":
        line = code.count("\n", 0, first.start()) + 1
        raise module.error(line, f"PTX starts with .version, not with {first[0][:30]!r}")
    steps = code.encode("ascii", errors="replace").translate(_NESTING_STEP)
    too_deep = np.frombuffer(steps, np.int8).cumsum(dtype=np.int32) > MAX_NESTING
    if too_deep.any():
        line = code.count("\n", 0, int(too_deep.argmax())) + 1
        raise module.error(line, f"nested deeper than the limit of {MAX_NESTING}")


def _syntax_error(module: Module, error: UnexpectedInput) -> PtxError:
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        return module.error(len(module.lines), "the file ends too soon; is it truncated?")
    line = error.line
    found = module.lines[line - 1][error.column - 1 :].split()[0][:30]
    problem = f"syntax error at {found!r}"
    if isinstance(error, UnexpectedToken):
        previous = error.token_history[-1] if error.token_history else None
        if previous and previous.line < line and "SEMICOLON" in error.expected:
            line, problem = previous.line, f"syntax error: ';' or ',' is missing before {found!r}"
    if found.startswith("/*"):
        problem = "a comment starts here and never ends"
    elif found.startswith("#"):
        problem += "; run the C preprocessor on the file first"
    elif line == len(module.lines):
        problem += "; is the file truncated?"
    return module.error(line, f"{problem}\n    {module.quote(line)}")

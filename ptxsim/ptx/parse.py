"""Reads PTX files and text, and explains what is wrong with those that do not parse."""

import re
import threading
from functools import cache
from os import PathLike

import numpy as np
from lark import Token, UnexpectedInput, UnexpectedToken

from ptxsim.errors import PtxError
from ptxsim.garbage import building_to_keep
from ptxsim.grammar import ptx_parser
from ptxsim.ptx.syntax import BadStatement, Module
from ptxsim.ptx.tree_builder import BUILDER

MAX_BYTES = 64 << 20
MAX_NESTING = 200

_COMMENT_OR_STRING = re.compile(r'//[^\n]*+|/\*.*?(?:\*/|\Z)|"(?:\\[^\n]|[^"\\\n])*+"?', re.DOTALL)
_INLINE_ASSEMBLY = re.compile(r"// begin inline asm.*?(?:// end inline asm|\Z)", re.DOTALL)
_LOCATION_LINE = re.compile(r"^[ \t]*+\.loc[ \t][^\n;]*+$", re.MULTILINE)
_STRING = re.compile(r'"(?:\\.|[^"\\\n])*+"?')
_NESTING_STEP = bytes(1 if c in b"{([" else 255 if c in b"})]" else 0 for c in range(256))
_builder_lock = threading.Lock()
_parser = cache(ptx_parser)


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
    if "\0" in module.text:
        raise PtxError(f"{path}: a binary or UTF-16 file, not PTX text in ASCII or UTF-8")
    code = _without_comments(module)
    _check_outline(module, code)
    with _builder_lock, building_to_keep(module.is_large):
        BUILDER.begin(module)
        try:
            _run_parser(module, code)
        finally:
            BUILDER.begin(Module("", ""))
    return module


def _run_parser(module: Module, code: str) -> None:
    steps = _parser().parse_interactive(code)
    taken = ahead = Token("", "", line=1, end_line=1)  # a rule is built when the token after it is seen
    try:
        for token in steps.iter_parse():
            taken, ahead = ahead, token
        taken = ahead
        steps.feed_eof()
    except UnexpectedInput as error:
        before = taken if getattr(error, "token", None) is ahead else ahead
        raise _syntax_error(module, code, error, before.end_line or 1) from None
    except BadStatement as problem:
        raise module.error(taken.end_line or 1, problem) from None


def _check_size(size: int, path: str) -> None:
    if size > MAX_BYTES:
        raise PtxError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB of PTX")


def _without_comments(module: Module) -> str:
    """The text with each line in its place."""

    def blank(match: re.Match[str]) -> str:
        text = match[0]
        if text.startswith("/*") and not text.endswith("*/", 2):
            line = match.string.count("\n", 0, match.start()) + 1
            raise module.error(line, "a comment starts here and never ends")
        return text if text[0] == '"' else "\n" * text.count("\n") or " "

    # LLVM numbers the lines of inline assembly, such as Triton's loads, as if the source went on.
    text = _INLINE_ASSEMBLY.sub(lambda block: _LOCATION_LINE.sub("", block[0]), module.text)
    return _COMMENT_OR_STRING.sub(blank, text)


def _check_outline(module: Module, code: str) -> None:
    """Refuse, faster than a parse would, what is plainly not PTX or is nested too deep."""
    code = _STRING.sub('""', code)
    first = re.search(r"^[^\S\n]*+([^\s#]\S{0,29})", code, re.MULTILINE)
    if not first:
        raise PtxError(f"{module.path}: the file is empty, or holds only comments")
    if not first[1].startswith(".version"):
        line = code.count("\n", 0, first.start()) + 1
        raise module.error(line, f"PTX starts with .version, not with {first[1]!r}")
    steps = code.encode("ascii", errors="replace").translate(_NESTING_STEP)
    too_deep = np.frombuffer(steps, np.int8).cumsum(dtype=np.int32) > MAX_NESTING
    if too_deep.any():
        line = code.count("\n", 0, int(too_deep.argmax())) + 1
        raise module.error(line, f"nested deeper than the limit of {MAX_NESTING}")


def _syntax_error(module: Module, code: str, error: UnexpectedInput, line_before: int) -> PtxError:
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        return module.error(len(module.lines), "the file ends too soon; is it truncated?")
    line = error.line
    found = code[error.pos_in_stream :][:30].split()[0]
    problem = f"syntax error at {found!r}"
    if isinstance(error, UnexpectedToken) and line_before < line and "SEMICOLON" in error.expected:
        line, problem = line_before, f"syntax error: ';' or ',' is missing before {found!r}"
    if not re.search(r"\.target\b", code[: error.pos_in_stream]):
        problem += "; PTX starts with a line such as `.version 8.0`, then one such as `.target sm_80`"
    elif found.startswith("#"):
        problem += "; run the C preprocessor on the file first"
    elif line == len(module.lines):
        problem += "; is the file truncated?"
    return module.error(line, f"{problem}\n    {module.quote(line)}")

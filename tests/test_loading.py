"""Work that loading skips or puts off changes no result."""

import lark
import pytest
from harness import HEADER

import ptxsim
from ptxsim import grammar
from ptxsim.ptx import parse

WORDS = 1200
# It needs every register that a thread may have, so an SM holds few of its blocks.
LARGE = (
    f"{HEADER}.entry k(.param .u64 x)\n{{.reg .b64 p; .reg .b32 r<{WORDS}>;\nld.param.u64 p, [x];\n"
    + "".join(f"ld.global.u32 r{n}, [p];\n" for n in range(WORDS))
    + "bar.sync 0;\n"
    + "".join(f"st.global.u32 [p+4], r{n};\n" for n in range(WORDS))
    + "ret;}\n"
)


def test_saved_tables_parse_as_the_grammar_does(tmp_path, monkeypatch):
    def outcomes():
        with pytest.raises(ptxsim.PtxError, match="is missing before") as refusal:
            parse.parse(f"{HEADER}.entry k() {{\nmov.u32 a, 1\nret; }}")
        return repr(parse.parse(LARGE)), str(refusal.value)

    monkeypatch.setattr(parse, "_parser", lambda: grammar.ptx_parser(tmp_path))
    expected = outcomes()
    assert not list(tmp_path.iterdir())
    grammar.write_ptx_tables(tmp_path)
    monkeypatch.delattr(lark.Lark, "__init__")  # so that nothing can be built anew
    assert outcomes() == expected

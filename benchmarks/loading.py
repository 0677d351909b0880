"""Times the loading of each kernel in FILES, or else in the speed benchmark and in large made-up modules."""

import gc
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from workloads import KERNELS

import ptxsim
from ptxsim.lowering import lowered
from ptxsim.timing.schedule import usual_schedule

_START = """.version 8.0
.target sm_80
.address_size 64
.visible .entry large(.param .u64 data, .param .u32 count)
{{
.reg .pred %p<{registers}>; .reg .b32 %r<{registers}>; .reg .b64 %rd<{registers}>; .reg .f32 %f<{registers}>;
ld.param.u64 %rd0, [data]; ld.param.u32 %r0, [count]; mov.u32 %r1, %tid.x; mov.f32 %f1, 0f00000000;
"""
# As in a compiler's output, nearly every instruction writes a new register.
_STRETCH = """\
	mad.lo.s32 	%r{2}, %r0, {offset}, %r1;
	and.b32 	%r{3}, %r{2}, 1023;
	mul.wide.u32 	%rd{2}, %r{3}, 4;
	add.s64 	%rd{3}, %rd0, %rd{2};
	ld.global.f32 	%f{2}, [%rd{3}];
	ld.global.f32 	%f{3}, [%rd{3}+{offset}];
	mul.f32 	%f{4}, %f{2}, 0f3F000000;
	add.f32 	%f{5}, %f{4}, %f{3};
	fma.rn.f32 	%f1, %f{5}, %f{2}, %f1;
	st.global.f32 	[%rd{3}+4096], %f{5};
"""
_SHAPES = {
    "straight": _STRETCH,
    "branches": "\tsetp.lt.u32 \t%p{2}, %r1, {offset};\n\t@%p{2} bra \t$L{2};\n" + _STRETCH + "$L{2}:\n",
    # Each %f{5} is live from the start, since its only write may be skipped.
    "skips": "\tsetp.lt.u32 \t%p{2}, %r1, {offset};\n\t@%p{2} bra \t$L{2};\n"
    + _STRETCH
    + "$L{2}:\n\tadd.f32 \t%f1, %f1, %f{5};\n",
    "loops": "$L{2}:\n" + _STRETCH + "\tsetp.lt.f32 \t%p{2}, %f1, %f{3};\n\t@%p{2} bra \t$L{2};\n",
}


def large_kernel(shape: str, lines: int) -> str:
    repeats = lines // _SHAPES[shape].count("\n")
    body = (_SHAPES[shape].format(*range(4 * k, 4 * k + 6), offset=4 * (k % 500)) for k in range(repeats))
    return _START.format(registers=4 * repeats + 6) + "".join(body) + "st.global.f32 [%rd0], %f1;\nret;\n}\n"


def many_kernels(lines: int) -> str:
    """Copies of nvcc's saxpy."""
    header, start, rest = (KERNELS / "saxpy.ptx").read_text().partition(".visible")
    kernel = re.sub(r"\n+", "\n", start + rest)
    return header + "".join(kernel.replace("saxpy", f"saxpy{k}") for k in range(lines // kernel.count("\n")))


def stage_seconds(text: str) -> dict[str, float]:
    seconds = {}

    def timed(stage: str, work: Callable[[], Any]) -> Any:
        start = time.process_time()
        result = work()
        seconds[stage] = time.process_time() - start
        return result

    gc.collect()  # the last load's
    module = timed("parse", lambda: ptxsim.Device().load_source(text))
    kernels = timed("decode", lambda: [module.get_function(each.name) for each in module.loaded.tree.kernels])
    timed("model ptxas", lambda: [lowered(kernel.function.program) for kernel in kernels])
    timed("link", lambda: [kernel.function.program.analysis(usual_schedule) for kernel in kernels])
    return seconds


@click.command(help=__doc__)
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--lines", default=100_000, show_default=True)
@click.option("--repeats", default=2, help="The fastest of this many loads counts.")
def main(files: tuple[Path, ...], lines: int, repeats: int) -> None:
    texts = [(path.stem, path.read_text()) for path in files or sorted(KERNELS.glob("*.ptx"))]
    if not files:
        texts += [
            *((shape, large_kernel(shape, lines)) for shape in _SHAPES),
            ("kernels", many_kernels(lines)),
        ]
    for label, text in texts:
        seconds = min((stage_seconds(text) for _ in range(repeats)), key=lambda s: sum(s.values()))
        stages = "".join(f"  {stage} {1000 * each:7.1f}" for stage, each in seconds.items())
        click.echo(f"{label:10}{stages}  in all {1000 * sum(seconds.values()):7.1f} ms of CPU")


if __name__ == "__main__":
    main()

"""ptxsim info"""

import json
from typing import Any

import click

from ptxsim.arguments import declared_type
from ptxsim.cli import options
from ptxsim.device import Device, Module
from ptxsim.functional.decode import try_decode
from ptxsim.ptx.pointers import pointer_parameters
from ptxsim.ptx.syntax import Function
from ptxsim.report.terminal import print_info


@click.command()
@click.argument("file")
@click.option("--kernel", "kernel_name", metavar="NAME", help="Show this kernel only.")
@options.gpu_option
@options.json_option
def info(file: str, kernel_name: str | None, gpu: str, as_json: bool) -> None:
    """List a file's kernels, their parameters and resources, and all that keeps them from running."""
    module = Device(gpu).load(file)
    tree = module._tree
    kernels = [tree.kernel(kernel_name)] if kernel_name else tree.kernels
    summary = {
        "file": file,
        "version": tree.version,
        "target": tree.target,
        "kernels": [_summary(module, kernel) for kernel in kernels],
    }
    if as_json:
        click.echo(json.dumps(summary, indent=2))
    else:
        print_info(summary)


def _summary(module: Module, kernel: Function) -> dict[str, Any]:
    program, problems = try_decode(module._image, kernel, module._device._machine)
    pointers = pointer_parameters(module._tree, kernel)
    return {
        "name": kernel.name,
        "parameters": [
            {"name": p.name, "type": declared_type(p), "bytes": p.size, "pointer": p in pointers}
            for p in kernel.parameters
        ],
        "directives": kernel.tuning,
        "registers": None if problems else program.estimated_registers,
        "shared_bytes": program.static_shared.size,
        "dynamic_shared": program.uses_dynamic_shared,
        "local_bytes": program.kernel.frame_size,
        "problems": [
            {"message": message, "lines": [instruction.line for instruction in places]}
            for message, places in problems.items()
        ],
    }

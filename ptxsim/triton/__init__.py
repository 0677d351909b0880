"""Runs Triton kernels with no GPU: Triton compiles them, and ptxsim runs the PTX."""

from typing import Any

try:
    import triton
except ImportError as error:
    raise ImportError("ptxsim.triton needs Triton: pip install 'ptxsim[triton]'") from error
if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 6):
    raise ImportError(f"ptxsim.triton needs Triton 3.6 or later, not {triton.__version__}")

from ptxsim.api.device import Device
from ptxsim.common.errors import Error
from ptxsim.common.results import Report
from ptxsim.triton.calls import Grid, default_device
from ptxsim.triton.driver import active_driver
from ptxsim.triton.tuning import Tuner

__all__ = ["launch"]

_PROBES = "watch", "profile", "trace", "time_only"


def launch(kernel: Any, grid: Grid, /, *args: Any, device: Device | None = None, **kwargs: Any) -> Report:
    """What `kernel[grid](*args, **kwargs)` does on a GPU. Arrays and CPU tensors change in place.

    `watch`, `profile`, `trace` and `time_only` are a `Kernel`'s, unless the kernel has such parameters.
    """
    device = default_device() if device is None else device
    if not isinstance(device, Device):
        raise Error(f"the device must be a ptxsim.Device, not {device!r}")
    probes = {
        name: kwargs.pop(name)
        for name in _PROBES
        if name in kwargs and name not in getattr(kernel, "arg_names", ())
    }
    tuner = Tuner(grid, device)
    with active_driver(device.context.machine):
        try:
            call = tuner.configured(kernel, args, kwargs)
        except triton.TritonError as error:
            raise Error(str(error)) from error
    report = call.run(**probes)
    report.findings += tuner.findings
    return report

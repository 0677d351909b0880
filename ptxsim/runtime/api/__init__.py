"""The functions of the CUDA runtime, a file for each family. Importing them declares them."""

from ptxsim.runtime.api import copies, devices, errors, launches, memory, registration, streams

__all__ = ["copies", "devices", "errors", "launches", "memory", "registration", "streams"]

"""Streams and events. Work is done as it is submitted, which is an order that every stream allows."""

from ptxsim.runtime.calls import Int, api
from ptxsim.runtime.context import Caller, Event, Stream
from ptxsim.runtime.status import CudaError, Status

_DISABLE_TIMING = 2
_LEAST_PRIORITY, _GREATEST_PRIORITY = 0, -5


@api("cudaStreamCreate")
def create_stream(caller: Caller, result: int) -> None:
    create_stream_with_priority(caller, result, 0, 0)


@api("cudaStreamCreateWithFlags")
def create_stream_with_flags(caller: Caller, result: int, flags: Int) -> None:
    create_stream_with_priority(caller, result, flags, 0)


@api("cudaStreamCreateWithPriority")
def create_stream_with_priority(caller: Caller, result: int, flags: Int, priority: Int) -> None:
    handle = next(caller.context.handles)
    caller.context.streams[handle] = Stream(flags, min(max(priority, _GREATEST_PRIORITY), _LEAST_PRIORITY))
    caller.give(result, "Q", handle)


@api("cudaStreamDestroy")
def destroy_stream(caller: Caller, stream: int) -> None:
    if caller.stream(stream).is_default:
        raise CudaError(Status.InvalidResourceHandle, "a default stream cannot be destroyed")
    del caller.context.streams[stream]


@api("cudaStreamSynchronize", "cudaStreamQuery")
def synchronise_stream(caller: Caller, stream: int) -> None:
    caller.stream(stream)
    caller.synchronise()


@api("cudaStreamGetFlags")
def stream_flags(caller: Caller, stream: int, result: int) -> None:
    caller.give(result, "i", caller.stream(stream).flags)


@api("cudaStreamGetPriority")
def stream_priority(caller: Caller, stream: int, result: int) -> None:
    caller.give(result, "i", caller.stream(stream).priority)


@api("cudaDeviceGetStreamPriorityRange")
def priority_range(caller: Caller, least: int, greatest: int) -> None:
    for result, priority in ((least, _LEAST_PRIORITY), (greatest, _GREATEST_PRIORITY)):
        if result:
            caller.give(result, "i", priority)


@api("cudaStreamIsCapturing", "cudaStreamGetDevice")
def zero_of_stream(caller: Caller, stream: int, result: int) -> None:
    """No stream is being captured, and each is on device 0."""
    caller.stream(stream)
    caller.give(result, "i", 0)


@api("cudaStreamAddCallback")
def add_callback(caller: Caller, stream: int, function: int, data: int) -> None:
    synchronise_stream(caller, stream)
    caller.channel.call_back(function, stream, Status.Success, data)


@api("cudaLaunchHostFunc")
def launch_host_function(caller: Caller, stream: int, function: int, data: int) -> None:
    synchronise_stream(caller, stream)
    caller.channel.call_back(function, data)


def _event(caller: Caller, handle: int) -> Event:
    if handle not in caller.context.events:
        raise CudaError(Status.InvalidResourceHandle, f"{handle:#x} is not an event")
    return caller.context.events[handle]


@api("cudaEventCreate")
def create_event(caller: Caller, result: int) -> None:
    create_event_with_flags(caller, result, 0)


@api("cudaEventCreateWithFlags")
def create_event_with_flags(caller: Caller, result: int, flags: Int) -> None:
    handle = next(caller.context.handles)
    caller.context.events[handle] = Event(is_timed=not flags & _DISABLE_TIMING)
    caller.give(result, "Q", handle)


@api("cudaEventDestroy")
def destroy_event(caller: Caller, event: int) -> None:
    _event(caller, event)
    del caller.context.events[event]


@api("cudaEventRecord", "cudaEventRecordWithFlags")
def record_event(caller: Caller, event: int, stream: int) -> None:
    caller.stream(stream)
    _event(caller, event).nanoseconds = caller.context.nanoseconds


@api("cudaEventSynchronize", "cudaEventQuery")
def synchronise_event(caller: Caller, event: int) -> None:
    _event(caller, event)
    caller.synchronise()


@api("cudaStreamWaitEvent")
def wait_for_event(caller: Caller, stream: int, event: int) -> None:
    caller.stream(stream)
    _event(caller, event)


@api("cudaEventElapsedTime", "cudaEventElapsedTime_v2")
def elapsed_time(caller: Caller, result: int, start: int, end: int) -> None:
    first, last = _event(caller, start), _event(caller, end)
    if first.nanoseconds is None or last.nanoseconds is None or not (first.is_timed and last.is_timed):
        raise CudaError(Status.InvalidResourceHandle, "both events must have been recorded, with timing on")
    caller.give(result, "f", (last.nanoseconds - first.nanoseconds) / 1e6)

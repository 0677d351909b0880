"""Streams and events. Work is done as it is submitted, which is an order that every stream allows."""

from ptxsim.runtime.calls import Int, api
from ptxsim.runtime.context import LEGACY_STREAM, Caller, Event, Stream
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
    caller.stream(stream)
    if not caller.context.streams.pop(stream, None):
        raise CudaError(Status.InvalidResourceHandle, "a default stream cannot be destroyed")


@api("cudaStreamSynchronize", "cudaStreamQuery")
def synchronise_stream(caller: Caller, stream: int) -> None:
    if capture := caller.stream(stream).capture:
        raise capture.spoil(Status.StreamCaptureUnsupported, "the stream is being captured")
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


@api("cudaStreamGetDevice")
def stream_device(caller: Caller, stream: int, result: int) -> None:
    caller.stream(stream)
    caller.give(result, "i", 0)


@api("cudaStreamAddCallback")
def add_callback(caller: Caller, stream: int, function: int, data: int) -> None:
    synchronise_stream(caller, stream)
    caller.channel.call_back(function, stream, Status.Success, data)


@api("cudaLaunchHostFunc")
def launch_host_function(caller: Caller, stream: int, function: int, data: int) -> None:
    def call(runner: Caller) -> None:
        runner.synchronise()
        runner.channel.call_back(function, data)

    caller.submit(stream, call)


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


@api("cudaEventRecord")
def record_event(caller: Caller, handle: int, stream: int) -> None:
    event = _event(caller, handle)
    event.capture = caller.stream(stream).capture
    event.nanoseconds = None if event.capture else caller.context.nanoseconds


@api("cudaEventRecordWithFlags")
def record_event_with_flags(caller: Caller, event: int, stream: int, is_external: Int) -> None:
    """An external event is a node of the graph."""
    if is_external:
        _event(caller, event)
        caller.submit(stream, lambda runner: record_event(runner, event, LEGACY_STREAM))
    else:
        record_event(caller, event, stream)


@api("cudaEventSynchronize", "cudaEventQuery")
def synchronise_event(caller: Caller, event: int) -> None:
    if (capture := _event(caller, event).capture) and capture.streams:
        raise capture.spoil(Status.CapturedEvent, "the event is being captured")
    caller.synchronise()


@api("cudaStreamWaitEvent")
def wait_for_event(caller: Caller, handle: int, event: int) -> None:
    """A stream that waits for a captured event joins the capture."""
    stream, capture = caller.stream(handle), _event(caller, event).capture
    if capture and capture.streams and stream.capture is not capture:
        if stream.capture or stream is caller.context.legacy_stream:
            raise capture.spoil(Status.StreamCaptureMerge, "that stream cannot join the event's capture")
        stream.capture = capture
        capture.streams.append(stream)


@api("cudaEventElapsedTime", "cudaEventElapsedTime_v2")
def elapsed_time(caller: Caller, result: int, start: int, end: int) -> None:
    first, last = _event(caller, start), _event(caller, end)
    if first.nanoseconds is None or last.nanoseconds is None or not (first.is_timed and last.is_timed):
        raise CudaError(Status.InvalidResourceHandle, "both events must have been recorded, with timing on")
    caller.give(result, "f", (last.nanoseconds - first.nanoseconds) / 1e6)

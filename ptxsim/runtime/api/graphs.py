"""Graphs made by stream capture. Their work runs in the order in which it was captured."""

from ptxsim.errors import Error
from ptxsim.runtime.calls import api
from ptxsim.runtime.context import Caller, Capture, Work
from ptxsim.runtime.status import CudaError, Status


def _graph(caller: Caller, handle: int) -> list[Work]:
    if handle not in caller.context.graphs:
        raise CudaError(Status.InvalidValue, f"{handle:#x} is not a graph")
    return caller.context.graphs[handle]


def _give_graph(caller: Caller, result: int, nodes: list[Work]) -> None:
    handle = next(caller.context.handles)
    caller.context.graphs[handle] = nodes
    caller.give(result, "Q", handle)


@api("cudaStreamBeginCapture")
def begin_capture(caller: Caller, handle: int) -> None:
    stream = caller.stream(handle)
    if stream is caller.context.legacy_stream:
        raise CudaError(Status.StreamCaptureUnsupported, "the legacy default stream cannot be captured")
    if stream.capture:
        raise CudaError(Status.IllegalState, "the stream is being captured already")
    stream.capture = Capture([stream])


@api("cudaStreamEndCapture")
def end_capture(caller: Caller, handle: int, result: int) -> None:
    stream = caller.stream(handle)
    if not (capture := stream.capture):
        raise CudaError(Status.IllegalState, "the stream is not being captured")
    if stream is not capture.streams[0]:
        raise CudaError(Status.StreamCaptureUnmatched, "the capture began in another stream")
    while capture.streams:
        capture.streams.pop().capture = None
    if capture.is_spoilt:
        caller.give(result, "Q", 0)
        raise CudaError(Status.StreamCaptureInvalidated, "a call that is not allowed spoilt the capture")
    _give_graph(caller, result, capture.nodes)


@api("cudaStreamIsCapturing")
def is_capturing(caller: Caller, stream: int, result: int) -> None:
    capture = caller.stream(stream).capture
    caller.give(result, "i", 1 + capture.is_spoilt if capture else 0)


@api("cudaGraphInstantiate", "cudaGraphInstantiateWithFlags", "cudaGraphClone")
def instantiate(caller: Caller, result: int, graph: int) -> None:
    _give_graph(caller, result, _graph(caller, graph))


@api("cudaGraphExecUpdate")
def update(caller: Caller, executable: int, graph: int, result: int) -> None:
    _graph(caller, executable)
    caller.context.graphs[executable] = _graph(caller, graph)
    caller.give(result, "i2Q", 0, 0, 0)


@api("cudaGraphGetNodes")
def count_nodes(caller: Caller, graph: int, nodes: int, result: int) -> None:
    if nodes:
        raise Error("cudaGraphGetNodes can only count a graph's nodes")
    caller.give(result, "Q", len(_graph(caller, graph)))


@api("cudaGraphUpload")
def upload(caller: Caller, graph: int, stream: int) -> None:
    _graph(caller, graph)
    caller.stream(stream)


@api("cudaGraphLaunch")
def launch(caller: Caller, graph: int, stream: int) -> None:
    caller.stream_outside_capture(stream)
    for node in _graph(caller, graph):
        if not caller.context.fault:
            node(caller)


@api("cudaGraphDestroy", "cudaGraphExecDestroy")
def destroy(caller: Caller, graph: int) -> None:
    _graph(caller, graph)
    del caller.context.graphs[graph]

"""The order of the CUDA calls, held against a stand-in whose streams complete late."""

import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from callbacks._utils.tensors import cuda
from tests.support.late_cuda import LateTorch, Stream

A_STREAM = st.integers(0, 2)


@given(
    device=st.integers(0, 1),
    logged_on=st.lists(A_STREAM, min_size=1, max_size=6),
    in_background=st.booleans(),
    running_ahead=st.sets(A_STREAM),
)
def test_a_copy_holds_each_snapshot_whichever_streams_run_first(
    device, logged_on, in_background, running_ahead
):
    torch = LateTorch()
    streams = [torch.cuda.current_stream(device), Stream(device), Stream(device)]
    with mock.patch.dict(sys.modules, torch=torch), ThreadPoolExecutor(1) as background:
        snapshots = []
        for step, index in enumerate(logged_on):
            torch.cuda.set_stream(streams[index])
            snapshots.append(cuda.mark(torch.tensor([step, -step], device)))
        queued = [len(stream.work) for stream in streams]
        if in_background:
            copy = background.submit(cuda.start_copy, snapshots, in_background=True).result()
            assert [len(stream.work) for stream in streams] == queued
        else:
            copy = cuda.start_copy(snapshots, in_background=False)
        assert torch.cuda.current_stream(device) is streams[logged_on[-1]]
        assert not any(stream.completed for stream in streams)
        assert not background.submit(copy.has_arrived).result()

        snapshots.clear()
        for index in running_ahead:
            streams[index].run()
        values = background.submit(copy.wait).result().memory
        assert background.submit(copy.has_arrived).result()
    assert values == [value for step in range(len(logged_on)) for value in (step, -step)]

"""The order of the CUDA calls that take snapshots to the host."""

import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from callbacks._utils.tensors import cuda
from tests.support.loops import in_a_thread


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(
    device=st.integers(0, 1),
    logged_on=st.lists(st.integers(0, 2), min_size=1, max_size=6),
    in_background=st.booleans(),
)
def test_a_copy_holds_each_snapshot_whichever_streams_made_them(
    seen, device, logged_on, in_background
):
    streams = [torch.cuda.default_stream(device), *(torch.cuda.Stream(device) for _ in range(2))]
    seen.syncs.clear()
    snapshots = []
    for step, index in enumerate(logged_on):
        torch.cuda.set_stream(streams[index])
        snapshots.append(cuda.mark(torch.arange(step, step + 2.0, device=device)))
    if in_background:
        queued = [stream.clock[stream] for stream in streams]
        copy = in_a_thread(lambda: cuda.start_copy(snapshots, in_background=True))
        assert [stream.clock[stream] for stream in streams] == queued
    else:
        copy = cuda.start_copy(snapshots, in_background=False)
    assert torch.cuda.current_stream(device) is streams[logged_on[-1]]
    assert not in_a_thread(copy.has_arrived) and not seen.syncs

    snapshots.clear()
    values = in_a_thread(copy.wait).tolist()
    assert in_a_thread(copy.has_arrived)
    assert values == [value for step in range(len(logged_on)) for value in (step, step + 1)]

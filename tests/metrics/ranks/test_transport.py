"""Real stores of `torch.distributed`, with the ranks in one process where that is enough."""

import random

import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st

from callbacks.metrics.ranks import transport
from callbacks.metrics.ranks.layout import Layout
from callbacks.metrics.ranks.transport import Transport
from tests.support.datatables import table_curves
from tests.support.loops import eventually
from tests.support.ranks import run_ranks


@given(st.lists(st.permutations(range(3)), min_size=1, max_size=5))
def test_restarted_ranks_agree_on_a_new_generation_in_any_order(orders):
    store = dist.HashStore()
    found = [{transport._generation(store, rank, 3) for rank in order} for order in orders]
    assert found == [{number} for number in range(1, len(orders) + 1)]


def exchange(store, messages):
    ranks = [Transport(store, "test", rank, Layout(3), 0) for rank in range(3)]
    try:
        for number, message in enumerate(messages):
            ranks[1 + number % 2].send(message)
        eventually(lambda: len(ranks[0].inbox) == len(messages) and ranks[0].rounds > 1)
    finally:
        for rank in ranks:
            rank.close()
    return ranks[0].inbox


def test_a_message_past_the_stores_limit_goes_in_parts():
    messages = [random.Random(size).randbytes(size) for size in (9 * 2**20, 2**23, 3)]
    store = dist.TCPStore("127.0.0.1", 0, is_master=True)
    assert sorted(exchange(store, messages)) == sorted(messages)


def test_a_file_store_past_its_limit_is_named(monkeypatch, warned):
    monkeypatch.setattr(transport, "FILE_STORE_BYTES", 5000)
    exchange(dist.PrefixStore("a", dist.FileStore("store", -1)), [bytes(6000)])
    assert ["FileStore, store, has passed" in message for message in warned()] == [True]


def test_a_new_group_on_the_old_store_merges_whatever_torchrun_has_counted():
    outputs = run_ranks(
        """
        os.environ["TORCHELASTIC_RESTART_COUNT"] = str(RANK)
        store = dist.distributed_c10d._get_default_store()
        for name in ("first", "second"):
            with callbacks.CallbackList(callbacks.DatatableCallback(name=name)) as hooks:
                for index in range(3):
                    if name == "first" and index == RANK == 1:
                        hooks.loop.request_stop()
                    hooks.on_train_batch_end(index, {"loss": RANK + len(name)})
                    dist.barrier()
                assert name == "first" or not hooks.loop.stop_requested
            dist.barrier()
            if name == "first":
                dist.destroy_process_group()
                fresh = dist.PrefixStore("again", store)
                dist.init_process_group("gloo", store=fresh, rank=RANK, world_size=WORLD)
                callbacks.metrics.ranks.transport.default_store = lambda: store
        """
    )
    assert "LoggingWarning" not in "".join(outputs)
    assert table_curves("runs/second") == {"train/loss": [(n, 6.5) for n in (1, 2, 3)]}

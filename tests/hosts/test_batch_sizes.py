import types

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

import callbacks
from callbacks.hosts.batches import batch_size_of
from tests.hosts.test_lightning import Given, trainer_with
from tests.support.loops import Memory
from tests.support.reads import counting_reads
from tests.support.regression import loader

Z = torch.zeros


def pictures(count):
    return tuple(Z(3, 16 + index, 20) for index in range(count))


def targets(count):
    return tuple({"boxes": Z(3, 4), "labels": Z(3)} for _ in range(count))


@pytest.mark.parametrize(
    ("batch", "size"),
    [
        *(((pictures(n), targets(n)), n) for n in (1, 2, 3, 8)),
        ((list(pictures(2)), Z(2)), 2),
        ((pictures(5), pictures(5)), 5),
        ({"images": list(pictures(2)), "targets": list(targets(2))}, 2),
        ([{"image": picture, "height": 8} for picture in pictures(2)], 2),
        ((types.SimpleNamespace(tensors=Z(6, 3, 8, 8)), targets(6)), 6),
        (types.SimpleNamespace(num_graphs=7, x=Z(90, 2)), 7),
        ((types.SimpleNamespace(batch_size=5), Z(50)), 5),
        ({"x": Z(90, 2), "ptr": Z(8)}, 7),
        ((Z(90, 4), Z(2, 300, dtype=torch.long), Z(90)), None),
        ({"input_ids": Z(1, 9), "cu_seq_lens_q": Z(4)}, 3),
        ({"input_ids": Z(1, 6), "position_ids": torch.tensor([[0, 1, 2, 0, 1, 0]])}, 3),
        ((pack_sequence([Z(4), Z(3), Z(1)]), Z(3)), 3),
        ([Z(4), Z(2), Z(3), Z(9)], 4),
        ((["a text", "another"], ["b", "c"]), 2),
        # Views, fields and the batches of several loaders are no samples.
        (([Z(16, 3, 8, 8), Z(16, 3, 8, 8)], Z(16)), 16),
        ([(Z(5, 2), Z(5)), (Z(5, 2), Z(5))], 5),
        ([{"x": Z(5, 2)}, {"x": Z(5, 2)}], 5),
        ([Z(3, 50, 16), Z(3, 50, 16)], 3),
        ([Z(3, 96, 20), Z(3, 48, 20), Z(3, 96, 20), Z(3, 48, 20)], 3),
        (([Z(3, 20, 20), Z(3, 20, 20)], Z(3)), 3),
        ({"input_ids": Z(8, 5), "position_ids": torch.arange(5)[None]}, 8),
        ({"boxes": Z(37, 4), "img": Z(8, 3, 16, 16)}, 8),
        (object(), None),
    ],
)
def test_the_size_of_a_batch(batch, size):
    with counting_reads() as reads:
        found = batch_size_of(batch)
    assert found == size
    assert reads == [] or "Packed" in repr(batch)


def test_detection_batches_are_weighted_by_their_pictures():
    class Detector(Given):
        def training_step(self, batch, batch_idx):
            return self.loss(torch.tensor([3.0, 10.5][batch_idx]))

    suite = [memory := Memory(), callbacks.StepCounter()]
    data = loader([(pictures(count), targets(count)) for count in (8, 2)])
    trainer_with(*suite, accumulate_grad_batches=2).fit(Detector(), data)
    assert memory.curves["train/loss"] == [(1, 4.5)]
    assert memory.curves["throughput/total_samples"] == [(1, 10)]


@pytest.mark.parametrize("says_its_size", [True, False])
def test_a_size_that_cannot_be_found_is_asked_for(says_its_size, warned):
    class Opaque(Given):
        def training_step(self, batch, batch_idx):
            self.log("x", batch.loss, batch_size=batch.count if says_its_size else None)
            return self.loss(torch.tensor(batch.loss))

    data = [types.SimpleNamespace(loss=loss, count=n) for loss, n in ((3.0, 8), (10.5, 2))]
    trainer_with(memory := Memory(), accumulate_grad_batches=2).fit(Opaque(), loader(data))
    mean = 4.5 if says_its_size else 6.75
    assert memory.curves["train/loss"] == memory.curves["train/x"] == [(1, mean)]
    assert ['"batch_size": n' in message for message in warned()] == [True] * (not says_its_size)

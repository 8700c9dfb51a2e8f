import itertools
import json
import multiprocessing
import os
from pathlib import Path

import pytest
import torch

from callbacks.data import Pipeline, PipelineError, profiling, workers
from tests.data.support import as_rank, joined, numbered, taken, with_draw
from tests.support.loops import eventually, run_script


@pytest.fixture
def children():
    before = set(multiprocessing.active_children())
    return lambda: len(set(multiprocessing.active_children()) - before)


def leave_a_mark(*numbers):
    Path("-".join(map(str, numbers))).touch()
    return numbers[0]


def test_each_worker_is_initialized_with_its_index_and_the_count():
    taken(numbered(8, num_epochs=1, num_workers=2, worker_init_fn=leave_a_mark))
    assert sorted(os.listdir()) == ["0-2", "1-2"]


def test_workers_fetch_ahead_as_far_as_their_buffer():
    options = {"shuffle": False, "num_workers": 2, "per_worker_buffer_size": 3}
    pipeline = numbered(99, transforms=leave_a_mark, **options)
    batches = iter(pipeline)
    next(batches)
    eventually(lambda: len(os.listdir()) >= 7)
    pipeline.close()
    assert sorted(map(int, os.listdir())) == list(range(7))


def test_workers_end_with_the_last_batch_a_break_or_close(children):
    pipeline = numbered(4, batch_size=2, num_epochs=1, num_workers=2)
    batches = iter(pipeline)
    counts = [children() for _ in itertools.islice(batches, 2)]
    for _ in pipeline:
        break
    counts.append(children())
    next(batches := iter(pipeline))
    pipeline.close()
    assert [*counts, children()] == [2, 0, 0, 0]
    assert len(list(batches)) == 1


def test_workers_end_after_an_error_whose_traceback_is_kept(children):
    with pytest.raises(PipelineError) as kept:
        list(numbered(9, transforms=lambda element: 1 / element, num_workers=2))
    assert "ZeroDivisionError" in str(kept.value)
    assert children() == 0


def test_torchs_global_generator_is_left_alone():
    before = torch.get_rng_state()
    taken(numbered(4, num_workers=1), 2)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("cores", "quota", "ranks", "count"),
    [(1, "max", 1, 0), (4, "max", 1, 3), (96, "max", 1, 8), (96, "300", 1, 2), (16, "max", 4, 3)],
)
def test_the_default_count_fits_the_machine(monkeypatch, cores, quota, ranks, count):
    Path("cpu.max").write_text(f"{quota} 100\n")
    monkeypatch.setattr(workers, "CPU_QUOTA_FILE", Path("cpu.max"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    with as_rank(0, 2 * ranks):
        assert workers.fitting_count() == count


@pytest.mark.parametrize(("count", "examples"), [(0, 8), (2, 4)])
def test_the_profile_has_the_time_of_each_stage_in_worker_0(monkeypatch, capsys, count, examples):
    class Clock:
        now = 0

        def perf_counter(self):
            return self.now

        def __len__(self):
            return 8

        def __getitem__(self, index):
            self.now += 1
            return index

        def slow(self, element):
            self.now += 3
            return element

    monkeypatch.setattr(profiling, "time", clock := Clock())
    options = {"batch_size": 2, "num_epochs": 1, "num_workers": count, "enable_profiling": True}
    pipeline = Pipeline(clock, transforms=[clock.slow, with_draw], **options)
    assert taken(pipeline) == taken(numbered(8, batch_size=2, num_epochs=1))
    assert pipeline.profile.seconds == {
        "source": examples,
        "transforms[0] (slow)": 3 * examples,
        "transforms[1] (with_draw)": 0,
        "batching": 0,
    }
    assert "3,000,000.0 us an example   75%" in capsys.readouterr().err


def test_spawned_workers_give_the_same_batches_and_end_with_the_program():
    done = run_script(
        """
        import json, multiprocessing
        from tests.data.support import numbered, taken

        if __name__ == "__main__":
            multiprocessing.set_start_method("spawn")
            batches = iter(numbered(9, batch_size=2, num_workers=1))
            print(json.dumps(taken(batches, 6)))
        """
    )
    assert done.stdout.strip() == json.dumps(taken(numbered(9, batch_size=2), 6))
    assert done.stderr == ""


@pytest.mark.skipif(not Path("/sys/class/net/lo").exists(), reason="needs Linux's loopback")
def test_two_real_ranks_share_the_batches_keep_in_step_and_resume(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    run_script(
        """
        import json, os, pathlib, torch
        from lightning.pytorch.plugins.environments import TorchElasticEnvironment
        from tests.data.support import Pipeline, numbered, taken, with_draw
        from tests.data.test_hosts import SavesEverywhere, model_fit, pipeline, pl

        class Uneven(Pipeline):
            def ds_for_current_process(self, rng=None):
                return range(torch.distributed.get_rank(), 7, 2)

        def fit(*extra, **options):
            environment = TorchElasticEnvironment()
            strategy = pl.strategies.DDPStrategy(cluster_environment=environment)
            data = pipeline(num_epochs=1), pipeline(num_epochs=1)
            curves = model_fit(*data, extra, strategy=strategy, devices=2, **options)
            return curves.get("train/loss")

        def main(rank):
            os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), GROUP_RANK="0", WORLD_SIZE="2")
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
            store = pathlib.Path("store").absolute().as_uri()
            torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
            options = {"transforms": with_draw, "num_epochs": 1, "num_workers": 0}
            found = {
                "batches": taken(numbered(11, batch_size=4, num_workers=1), 6),
                "cut": taken(Uneven(**options)),
                "filled": taken(Uneven(batch_drop_remainder=False, **options)),
                "whole": fit(SavesEverywhere({6})),
                "rest": fit(ckpt_path="batch-6.ckpt"),
            }
            pathlib.Path(f"{rank}.json").write_text(json.dumps(found))

        torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
        """
    )
    ranks = [json.loads(Path(f"{rank}.json").read_text()) for rank in range(2)]
    batches, cut, filled = (joined([r[key] for r in ranks]) for key in ("batches", "cut", "filled"))
    assert json.dumps(batches) == json.dumps(taken(numbered(11, batch_size=4), 6))
    assert (len(cut), len(filled)) == (3, 4)
    assert {index for pair in filled for index, _ in pair} == set(range(7))
    assert len(ranks[0]["whole"]) == 12
    assert ranks[0]["rest"] == ranks[0]["whole"][6:]

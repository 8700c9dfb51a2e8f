"""Samples the use of CPU, memory and GPUs, on a thread of its own."""

import contextlib
import threading
from typing import Any

from .._utils.modules import loaded
from .._utils.problems import describe
from .._utils.ranks import node_led_by
from .._utils.threads import start_thread
from ..hooks.callback import Logs
from ..hooks.fit import Fit
from ..metrics.triggers import TimeTrigger, Trigger
from .copies import leads
from .monitor import Monitor

_GIB = 2**30


class SystemMonitor(Monitor):
    """Samples each node, on a thread of its own. A step gets at most one sample.

    | Key | Meaning |
    |---|---|
    | `system/cpu_percent` | Of all cores, since the last sample |
    | `system/memory_percent` | The machine's memory in use |
    | `system/process_cpu_percent` | This process's; 100 is one core |
    | `system/process_memory_gib` | Its resident memory |
    | `system/gpu<n>/percent` | Each NVIDIA GPU's use, by NVML's numbers |
    | `system/gpu<n>/memory_gib`, `system/gpu<n>/watts` | Its memory in use, and its power |
    | `system/cuda<n>/peak_memory_gib` | The most that this process's tensors have taken there |

    These are rank 0's node. Any other's first rank writes them as `system/node<k>/...`.

    Args:
        every: A duration, such as `"10s"`.
    """

    works_when = "written"
    not_copied = ("_ended", "_thread")

    def __init__(self, every: str = "10s") -> None:
        if not isinstance(trigger := Trigger.parse(every), TimeTrigger):
            raise TypeError(f'every={every!r} is not a duration. Pass one, such as "10s".')
        self._seconds = trigger.seconds
        self._ended: threading.Event | None = None
        self._thread: threading.Thread | None = None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        node = node_led_by(self.loop.rank)
        if node is not None and leads(self, SystemMonitor):
            self._ended = threading.Event()
            # A step has one sample, and an earlier attempt may have taken that of the first.
            sampled = self.loop.step if self.loop.step or self.running_fit.is_retry else None
            self._thread = start_thread(
                "system", self._sample, self._ended, self.running_fit, node, sampled
            )

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self._ended is not None and self._thread is not None:
            self._ended.set()
            self._thread.join(5)
        self._ended = self._thread = None

    def on_failure(self, error: BaseException) -> None:
        self.on_train_end()

    def _sample(self, ended: threading.Event, fit: Fit, node: str, sampled: int | None) -> None:
        try:
            import psutil

            process, gpus = psutil.Process(), _gpus()
            psutil.cpu_percent(), process.cpu_percent()  # Each gives the use since its last call.
            is_last = False
            while not is_last and fit.is_open:
                is_last = ended.wait(self._seconds)
                # Off rank 0 a sample travels with its step or the next, which must get no second.
                if sampled is None or fit.progress.step > sampled + bool(fit.rank):
                    sampled = step = fit.progress.step
                    values = {
                        "cpu_percent": psutil.cpu_percent(),
                        "memory_percent": psutil.virtual_memory().percent,
                        "process_cpu_percent": process.cpu_percent(),
                        "process_memory_gib": process.memory_info().rss / _GIB,
                    }
                    values |= _gpu_values(gpus) | _peaks()
                    if fit.rank:
                        fit.log({f"system/{node}/{k}": v for k, v in values.items()}, weight=1)
                    else:
                        self.log_at(step, {"system": values})
        except Exception as error:
            self.warn_once(
                f"has stopped ({describe(error)}), so no more CPU, memory or GPU usage is logged. "
                "Training goes on."
            )


def _gpus() -> dict[int, Any]:
    import pynvml

    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:  # There is no driver.
        return {}
    gpus = {}
    for number in range(count):
        with contextlib.suppress(pynvml.NVMLError):  # Another job's, or a broken one.
            gpus[number] = pynvml.nvmlDeviceGetHandleByIndex(number)
    return gpus


def _peaks() -> dict[str, float]:
    """The allocator's own counts, for which no device is asked. They are never reset."""
    if (torch := loaded("torch")) is None or not torch.cuda.is_initialized():
        return {}
    peaks = map(torch.cuda.max_memory_allocated, range(torch.cuda.device_count()))
    return {f"cuda{n}/peak_memory_gib": peak / _GIB for n, peak in enumerate(peaks) if peak}


def _gpu_values(gpus: dict[int, Any]) -> dict[str, float]:
    import pynvml

    readers = {
        "percent": lambda gpu: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
        "memory_gib": lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).used / _GIB,
        "watts": lambda gpu: pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
    }
    values = {}
    for number, gpu in gpus.items():
        for name, read in readers.items():
            with contextlib.suppress(pynvml.NVMLError):  # A part of a GPU lacks some.
                values[f"gpu{number}/{name}"] = read(gpu)  # type: ignore[no-untyped-call]
    return values

"""The aggregator's two roles in a job of several processes: a sender, or rank 0."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from ..._utils.problems import Reporter, describe
from ...runs.preemption import Preempted
from ...runs.trial import is_pruning
from ...values.notices import FAILURE_ALERT, Alert, RunFile
from ...values.scalars.points import Points, in_step_order, join
from ..progress import Progress
from ..recording.captures import QueuedItem
from ..recording.recorder import Recorded, Recorder
from . import merger
from .layout import Axes, Layout
from .replicas import Replicas
from .reports import Encoder, decode
from .saving import SavingRanks
from .transport import Transport

_NOTICES: dict[str, Any] = {"alert": Alert, "file": RunFile}
_RANKS_LISTED = 8
_SECONDS_AFTER_A_FAILURE = 5.0


class RankFailedError(RuntimeError):
    """What a run ends with when the fit failed on another rank."""


def _part(layout: Layout) -> list[Any]:
    """What a rank holds. It may wait for the device."""
    fingerprint = layout.fingerprint
    return [layout.place, layout.doubt, fingerprint and [fingerprint.shard, fingerprint.digest()]]


class Sender:
    def __init__(self, transport: Transport, first_step: int) -> None:
        self._error: BaseException | None = None
        self._start = [first_step]
        self._transport = transport
        self._encoder = Encoder(transport.rank)

    def call_when_asked(self, send_now: Callable[[], object]) -> None:
        self._transport.on_ask = send_now

    def end_with(self, error: BaseException | None) -> None:
        self._error = error

    def send(
        self,
        batch: Recorded,
        points: Points,
        through: int,
        items: Sequence[QueuedItem],
        closed: bool,
    ) -> None:
        """Of the typed values, only the monitors' notices travel."""
        notices = []
        for pending in items:
            if isinstance(value := pending.capture.value(), Alert | RunFile):
                kind = "alert" if isinstance(value, Alert) else "file"
                notices.append((pending.step, pending.capture.key, kind, value.text))
        error = self._error if closed and not is_pruning(self._error) else None
        is_preempted = isinstance(error, Preempted)
        message = self._encoder.encode(
            points,
            through,
            batch.is_evaluating,
            closed,
            marks=batch.marks,
            notices=notices,
            typed=batch.typed_keys_passed_over,
            error=describe(error)[:1000] if error and not is_preempted else None,
            preempted=is_preempted,
            cut=closed and bool(batch.open_groups),
            start=self._start,
            part=self._start and _part(self._transport.layout),
        )
        self._start = []
        self._transport.send(message)


class Receiver:
    def __init__(
        self, transport: Transport, progress: Progress, reporter: Reporter, recorder: Recorder
    ) -> None:
        self.typed_keys: dict[str, int] = {}  # The other ranks', each with one that logs it.
        self._failure: str | None = None
        self._was_preempted = False
        self._first_step, self._training = progress.step, progress.training
        self._transport = transport
        self._progress, self._reporter, self._recorder = progress, reporter, recorder
        self._replicas = Replicas(transport.layout, self._report_unknown_layout)
        self._merger = merger.Merger(
            self._replicas, None if progress.training else progress.step, self._report_late
        )
        self._saving, self._is_ending = SavingRanks(), False
        self._cut: set[int] = set()  # The ranks on which an evaluation was cut short.
        self._knows_own_part = False
        self._alerted: dict[str, float] = {}

    @property
    def through(self) -> int:
        return self._merger.released

    def outcome(self, own_error: BaseException | None) -> BaseException | None:
        """What the run ends with, once the other ranks have had their say."""
        if self._was_preempted:
            return Preempted()
        if self._failure and not isinstance(own_error, Preempted):
            return RankFailedError(self._failure)
        return own_error

    def merged(self, batch: Recorded, points: Points, through: int, last: bool) -> Points:
        now, evaluating = time.monotonic(), batch.is_evaluating
        if not self._knows_own_part:
            self._knows_own_part = True
            self._take_part(0, *_part(self._transport.layout))
        posted = self._merger.add_own(points, through, batch.marks, evaluating, now)
        self._saving.note_own(batch.marks, through)
        if last:  # `rest` follows.
            self._is_ending = True
            self._cut |= {0} if batch.open_groups else set()
            return posted
        self._read()
        complete = self._merger.release(now, self._transport.is_broken, at_once=False)
        return in_step_order(join(posted, complete))

    def caught_up(self, step: int, seconds: float) -> Points:
        """Waits for the others' values up to `step`, as a checkpoint needs."""
        asked_at = time.monotonic()
        self._wait(lambda: self._merger.has_heard_all(step, asked_at), seconds, True)
        may_be_ahead = self._saving.have_saved(step) < self._transport.layout.devices - 1
        self._saving.end_own()
        earlier = self._merger.release(time.monotonic(), at_once=False)
        return join(earlier, self._merger.release_so_far(step, may_be_ahead))

    def rest(self, seconds: float, failed: bool) -> Points:
        """Waits until the others have ended too. After a failure here, they may never."""
        seconds = min(seconds, _SECONDS_AFTER_A_FAILURE if failed else merger.LATE_SECONDS)
        began = time.monotonic()
        fresh = self._transport.rounds + 2  # A rank that was left out may just have caught up.
        self._wait(
            lambda: self._transport.rounds >= fresh and not self._merger.still_open, seconds, False
        )
        self._read()
        # A dead rank's last report may have been read just after this wait began.
        self._merger.drop_cut_evaluations(self._cut, (began + time.monotonic()) / 2)
        if not self._transport.is_broken:
            self._merger.leave_out(self._merger.behind if failed else self._merger.still_open)
        return self._merger.release(time.monotonic(), everything=True)

    def _wait(self, is_done: Callable[[], bool], seconds: float, asks: bool) -> None:
        deadline = time.monotonic() + seconds
        while not (is_done() or self._transport.is_broken) and time.monotonic() < deadline:
            self._transport.hurry(asks)
            time.sleep(0.01)
            self._read()

    def _read(self) -> None:
        inbox, now = self._transport.inbox, time.monotonic()
        arrived = (decode(inbox.popleft()) for _ in range(len(inbox)))
        reports = self._saving.due(arrived, self._is_ending or self._transport.is_broken)
        for report in reports:
            if "part" in report.extras:
                self._take_part(report.rank, *report.extras["part"])
            if "start" in report.extras and self._training:
                self._align_first_step(report.rank, *report.extras["start"])
        self._merger.add(reports, now)
        for rank, through, _, _, extras, _ in reports:
            if not extras:
                continue
            self.typed_keys |= dict.fromkeys(extras.get("typed", ()), rank)
            self._was_preempted |= "preempted" in extras
            self._cut |= {rank} if "cut" in extras else set()
            notices = extras.get("notices", [])
            if error := extras.get("error"):
                self._failure = self._failure or f"Rank {rank} failed at step {through} ({error})."
                self._reporter.report("rank failed", self._failure)
                notices.append((through, FAILURE_ALERT, "alert", self._failure))
            for step, key, kind, text in notices:
                # What one rank meets, a thousand may meet at once.
                if kind == "file" or now - self._alerted.get(key, -1e9) > merger.LATE_SECONDS:
                    self._alerted[key] = now
                    self._recorder.post({key: _NOTICES[kind](text)}, step, self._progress.epoch)

    def _take_part(
        self, rank: int, place: Sequence[int], doubt: str | None, fingerprint: Sequence[str] | None
    ) -> None:
        self._merger.place(rank, Axes(*place))
        if doubt:
            self._replicas.doubt(doubt)
        if fingerprint:
            self._replicas.compare(rank, *fingerprint)

    def _report_unknown_layout(self, why: str) -> None:
        self._reporter.report(
            "layout",
            f"No counts of samples or tokens, and no norms, are written: {why}, and nothing says "
            "which ranks share a batch. Pass the job's DeviceMesh as mesh= to CallbackList, or "
            'its sizes, as in mesh={"pp": 2, "dp": 4}.',
        )

    def _align_first_step(self, rank: int, first_step: int) -> None:
        if first_step != self._first_step:
            self._merger.shift(rank, self._first_step - first_step)
            self._reporter.report(
                "start",
                f"Rank {rank} began at step {first_step} and rank 0 at step {self._first_step}. "
                "All values are written at rank 0's step numbers. When you resume, load the "
                "callbacks' state on every rank.",
            )

    def _report_late(self, ranks: list[int], step: int) -> None:
        names = ", ".join(map(str, ranks[:_RANKS_LISTED]))
        names += f" and {len(ranks) - _RANKS_LISTED} more" if len(ranks) > _RANKS_LISTED else ""
        self._reporter.report(
            ("late", *ranks),
            f"Rank {names} is late, dead or has no callbacks, and is left out of the values after "
            f"step {step} until it catches up. Give every rank the callbacks, or set "
            "CALLBACKS_RANKS=apart to write rank 0's values alone.",
        )

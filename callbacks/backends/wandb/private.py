"""The versions of wandb that are supported, and all use of its private names."""

import copy
import inspect
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..._utils.gil import sharing_the_gil
from ..._utils.libraries import Library, Private

if TYPE_CHECKING:
    from wandb import Image
    from wandb.sdk.wandb_run import Run

Numbers = dict[str, Any]
LogCall = tuple[Numbers, int | None, bool | None]  # The arguments of `run.log`.

WANDB = Library("wandb", ("wandb",), oldest="0.19.0", newest="0.32.0")

_SLOWER = "Rows go through run.log(), which takes about four times as long."
FINISHED = Private(
    WANDB,
    ("_is_finished",),
    why="No public call tells, without a wait for the service, that the user has finished a run.",
    fallback=f"{_SLOWER} A run that you finish early counts as a failed one.",
)
REQUESTS = Private(
    WANDB,
    (
        *("_interface._assign", "_interface._asyncer", "_interface._client", "_local_step"),
        *("_interface.publish_partial_history", "_interface.publish_summary"),
    ),
    why="No public call sends several rows, and each call holds the GIL.",
    fallback=_SLOWER,
)
SUMMARY = Private(
    WANDB,
    ("_set_update_callback",),
    why="It shows which request the client makes of a summary, with nothing sent.",
    fallback=_SLOWER,
)
ENCODER = Private(
    WANDB,
    ("util.json_dumps_safer_history",),
    why="The numbers in those requests are spelt as the client spells them.",
    fallback=_SLOWER,
)
FREEING = Private(
    WANDB,
    ("_connection.inform_finish",),
    why="A failed wandb.init() leaves its id in use, which the offline run in its place needs.",
    fallback="After a failed start, W&B's service is restarted, unless another run is open.",
)
EXIT_HANDLER = Private(
    WANDB,
    ("_connection._cleanup",),
    why="Before 0.28.1, W&B's exit handler hangs a forked child, or ends its parent's runs.",
    fallback="A forked child has to leave through os._exit(), as those of multiprocessing do.",
)
LOGIN = Private(
    WANDB,
    ("sdk.wandb_login._login",),
    why="wandb.login() waits for the server, and makes its host the user's default.",
    fallback="wandb.init() looks for the login, and may ask for one while training starts.",
)
IMAGE_PARTS = Private(
    WANDB,
    ("_caption", "_masks", "_boxes"),
    why="A wandb.Image tells neither its caption nor whether it has overlays.",
    fallback="A wandb.Image goes to W&B alone.",
)
ARGUMENTS = Private(
    WANDB,
    ("_args",),
    why="The client uploads sys.argv, and no setting gives it other arguments.",
    fallback="A run whose command holds a secret has no metadata in W&B.",
)
CONSOLE = Private(
    WANDB,
    ("_console_raw_callback",),
    why="No public hook sees the console's output before it is uploaded.",
    fallback="The console's output is not sent to W&B, since it could hold a secret.",
)
RECORD = Private(
    WANDB,
    ("proto.wandb_internal_pb2.Record",),
    why="No public call reads a .wandb file.",
    fallback=".wandb files cannot be read or checked, so a resumed run may repeat its last rows.",
)

_SUMMARY = {"a": 0.1, "b/é.x": 2**63 - 1, "c": -math.inf, "d": 1e-9}
_ROW = {**_SUMMARY, "e": math.nan, "_timestamp": 1.5}


def is_finished(run: "Run") -> bool:
    return bool(FINISHED.read(run, False))


def free_id(run_id: str) -> bool:
    """False if the client has no way to do it."""
    import wandb

    if (inform_finish := FREEING.read(wandb.setup())) is not None:
        inform_finish(run_id=run_id)
    return inform_finish is not None


def log_in(host: str | None) -> None:
    """As `wandb.init` does first. With no login it asks in a terminal, and raises elsewhere."""
    import wandb

    if (login := LOGIN.read(wandb)) is not None:
        quiet = inspect.signature(login).parameters.keys() & {"_silent", "_disable_warning"}
        login(host=host, **dict.fromkeys(quiet, True))


def exit_handler_remover() -> Callable[[], None] | None:
    """None if this process has not started W&B's service, and so has no such handler."""
    import wandb

    return EXIT_HANDLER.read(wandb.setup())  # type: ignore[no-any-return]


def is_plain(image: "Image") -> bool:
    """Whether its pixels and its caption are known to be all that it shows."""
    return IMAGE_PARTS.verify(image) and not (image._masks or image._boxes)


def caption_of(plain_image: "Image") -> str | None:
    return plain_image._caption


def record_type() -> Any:
    """The protobuf message of a `.wandb` file, or None."""
    import wandb

    return RECORD.read(wandb)


class Requests:
    """Makes the requests of `run.log` and `summary.update`, and sends many in one call.

    The client encodes each value apart, and waits for another thread once for each row.
    """

    def __init__(self, run: Any, encode: Callable[[object], str]) -> None:
        self._run, self._encode = run, encode
        clients = _clients_requests(run)
        self._request_type = type(clients[0])
        rows = self._row_requests([(_ROW, None, None), (_ROW, 0, False)])
        if clients != [*rows, self._summary_request(_SUMMARY)]:
            raise ValueError("its requests have another form")

    @classmethod
    def of(cls, run: "Run") -> "Requests | None":
        """None unless the client is seen to make the very same requests."""
        import wandb

        if WANDB.is_older_than("0.28") or run.disabled:  # Those are known to have other insides.
            return None
        owners = {FINISHED: run, REQUESTS: run, SUMMARY: type(run.summary), ENCODER: wandb}
        if not all(names.verify(owner) for names, owner in owners.items()):
            return None
        try:
            return cls(run, ENCODER.read(wandb))
        except Exception as error:
            REQUESTS.fail(error)
            return None

    def log(self, rows: list[Numbers], on_sent: Callable[[], object]) -> None:
        self.log_calls([(row, None, None) for row in rows], on_sent)

    def log_calls(self, calls: list[LogCall], on_sent: Callable[[], object]) -> None:
        unsent = iter(calls)

        def count_row() -> None:
            _, step, commit = next(unsent)
            ends_its_row = step is None if commit is None else bool(commit)
            # It goes into the names of media files.
            self._run._local_step = max(self._run._local_step, step or 0) + ends_its_row
            on_sent()

        self._publish(self._row_requests(calls), count_row)

    def update_summary(self, values: Numbers) -> None:
        self._publish([self._summary_request(values)], lambda: None)

    def _publish(self, requests: list[Any], on_sent: Callable[[], object]) -> None:
        interface = self._run._interface

        async def publish() -> None:
            for request in sharing_the_gil(requests):
                await interface._client.publish(request)
                on_sent()

        interface._asyncer.run(publish)

    def _row_requests(self, calls: list[LogCall]) -> list[Any]:
        """Filling a row with the keys of the last is several times quicker than making one."""
        requests, keys = [], None
        for row, step, commit in sharing_the_gil(calls):
            if tuple(row) != keys:
                keys, model = tuple(row), self._new_request()
                model.record_publish.control.local = True
                history = model.record_publish.request.partial_history
                items = [history.item.add(key=key) for key in keys]
            for item, text in zip(items, self._texts(row), strict=True):
                item.value_json = text
            requests.append(request := self._request_type())
            request.CopyFrom(model)
            if step is not None:
                request.record_publish.request.partial_history.step.num = step
            if commit is not None:
                request.record_publish.request.partial_history.action.flush = bool(commit)
        return requests

    def _summary_request(self, values: Numbers) -> Any:
        request = self._new_request()
        items = request.record_publish.summary.update
        for key, text in sharing_the_gil(zip(values, self._texts(values), strict=True)):
            items.add(key=key, value_json=text)
        return request

    def _new_request(self) -> Any:
        request = self._request_type()
        self._run._interface._assign(request.record_publish)
        return request

    def _texts(self, values: Numbers) -> list[str]:
        return self._encode(list(values.values()))[1:-1].replace(" ", "").split(",")


class _RequestList(list[Any]):
    async def publish(self, request: Any) -> None:
        self.append(request)


def _clients_requests(run: Any) -> list[Any]:
    """What the client would send for `_ROW` and `_SUMMARY`. Nothing is sent."""
    interface, requests = copy.copy(run._interface), _RequestList()
    if not (callable(interface._client.publish) and callable(interface._asyncer.run)):
        raise TypeError("its requests are sent in another way")
    interface._client = requests
    interface.publish_partial_history(run, dict(_ROW), user_step=run._local_step)
    interface.publish_partial_history(run, dict(_ROW), user_step=0, step=0, flush=False)
    summary = type(run.summary)(dict)
    summary._set_update_callback(lambda record: interface.publish_summary(run, record))
    summary.update(_SUMMARY)
    return requests

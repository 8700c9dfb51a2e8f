"""Values in one backend's own form, which no other backend can show."""

from typing import Any

from .value import Finish, Value


class Native(Value):
    is_normal = True

    def __init__(self, content: Any) -> None:
        self.content = content

    def capture(self) -> tuple[dict[str, Any], Finish]:
        return {}, lambda arrays, note: self

    def describe(self) -> str:
        return f"a value for {self.kind}"


class TensorBoardEvents(Native):
    """A list of `Event`s, such as those of a model's graph."""

    kind = "TensorBoard"


class WandbObject(Native):
    """Anything that `wandb.log` takes, such as a chart."""

    kind = "W&B"

"""What `global_stats` and its writers are set up with."""

import logging
import os
import re
from dataclasses import dataclass

from ..._utils.arguments import checked_flag, checked_text


@dataclass
class StatInitArgs:
    """What `global_stats.rebuild` is set up with.

    Attributes:
        log_steps: `log_stats` writes at each step that is a multiple of this.
        update_system_stats: Whether each such write has the use of memory and processors.
        log_model_steps: `log_model` writes at each step that is a multiple of this.
        exclude_list: A regular expression for the parameters that `log_model` leaves out.
    """

    log_steps: int = 1
    update_system_stats: bool = False
    log_model_steps: int = 1000
    # As in PyMarlin: of a BERT, it leaves little but the first and the last layer.
    exclude_list: str = r"bias|LayerNorm|layer\.[3-9]|layer\.1(?!1)|layer\.2(?!3)"

    def __post_init__(self) -> None:
        _check_steps(log_steps=self.log_steps, log_model_steps=self.log_model_steps)
        checked_flag("update_system_stats", self.update_system_stats)
        try:
            re.compile(self.exclude_list)
        except (re.error, TypeError) as error:
            raise ValueError(
                f"exclude_list={self.exclude_list!r} is not a regular expression ({error}). "
                'Pass one, such as "bias|norm".'
            ) from None


@dataclass
class WriterInitArgs:
    """What `build_writer` sets its writers up with.

    Attributes:
        tb_log_dir: The folder in which each run gets one of its own, for TensorBoard and the
            datatables. It is never cleared.
        name: The run's name. By default it is made from the start time and a short id.
        project: The W&B project, and the MLflow experiment.
        mode: `"online"`, `"offline"` or `"disabled"`.
        tb_logpath_parent_env: An environment variable. If it is set, `tb_log_dir` is in its folder.
        tb_log_multi: Whether the values of an `update_multi` share a chart in TensorBoard.
        tb_log_hist_steps: TensorBoard gets the histograms of `update_histogram` and `log_model` at
            each step that is a multiple of this.
        model_log_level: With `"DEBUG"`, stdout also shows what `log_model` writes.
    """

    tb_log_dir: str | os.PathLike[str] = "logs"
    name: str | None = None
    project: str | None = None
    mode: str | None = None
    tb_logpath_parent_env: str | None = None
    tb_log_multi: bool = False
    tb_log_hist_steps: int = 20_000
    model_log_level: str = "INFO"

    def __post_init__(self) -> None:
        checked_text("tb_logpath_parent_env", self.tb_logpath_parent_env)
        checked_flag("tb_log_multi", self.tb_log_multi)
        _check_steps(tb_log_hist_steps=self.tb_log_hist_steps)
        level = self.model_log_level
        if not (isinstance(level, str) and isinstance(logging.getLevelName(level), int)):
            raise ValueError(f'model_log_level={level!r} is not a level. Use "INFO" or "DEBUG".')


def _check_steps(**steps: int) -> None:
    for name, value in steps.items():
        if not (hasattr(value, "__index__") and value >= 1):
            raise ValueError(f"{name}={value!r} is not a whole number above zero.")

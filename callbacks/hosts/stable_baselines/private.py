"""The tested versions of Stable-Baselines3, and the variables that we expect it to show us.

It hands the `locals()` of these functions to every callback, so no frame is read for them.
"""

from ..._utils.libraries import Library, Private

STABLE_BASELINES = Library(
    "stable-baselines3", ("stable_baselines3",), oldest="2.3.2", newest="2.9.2"
)

TOTAL_TIMESTEPS = Private(
    STABLE_BASELINES,
    ("total_timesteps",),
    why="No public attribute says where training will end.",
    fallback="The length of the fit is not known, so there is no estimate of the time left.",
    variables_of="learn",
)
LOG_NAME = Private(
    STABLE_BASELINES,
    ("tb_log_name",),
    why="The algorithm does not keep the name that the user gave.",
    fallback="The run gets the default name. Pass name= to the callbacks for another.",
    variables_of="learn",
)
STEP_RESULTS = Private(
    STABLE_BASELINES,
    ("infos", "rewards", "dones"),
    why="A callback is told in no other way what the environments have returned.",
    fallback="The keys episode/return, episode/length and episode/step are not logged.",
    variables_of="collect_rollouts",
)

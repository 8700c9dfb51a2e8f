"""The tested versions of Accelerate, and what it gives only to trackers of its own."""

from ..._utils.libraries import Library, Private

ACCELERATE = Library("accelerate", ("accelerate",), oldest="1.1", newest="1.16")

# Both are parameters of a public method.
INIT_ARGUMENTS = Private(
    ACCELERATE,
    ("project_name", "init_kwargs"),
    variables_of="init_trackers",
    why="A tracker that is given as an object is told neither.",
    fallback="W&B gets only the project and the settings that its WandbCallback has.",
)

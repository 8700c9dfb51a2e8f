"""What Fabric has no public call for."""

from ..._utils.libraries import Private
from ..lightning.private import LIGHTNING

CALLBACKS = Private(
    LIGHTNING,
    ("_callbacks",),
    why="Fabric's list tells which of our callbacks belong to one run.",
    fallback="Each of Fabric's callbacks names its own run, and monitors reach no logger.",
)

"""Reads a fit's `Layout` from a device mesh: the user's, the host's or the model's."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from .._utils.arguments import checked_steps
from .._utils.modules import loaded
from .._utils.tensors.private import root_mesh
from ..metrics.ranks.layout import Axes, Layout
from .fingerprint import fingerprint_of

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

    # A mapping gives each dimension's size, the outermost first.
    Mesh = DeviceMesh | Mapping[str, int]

_WORDS = {
    # The ranks of an expert-parallel group have batches of their own.
    "data": "dp ddp fsdp hsdp data batch replicate replica shard ep expert",
    "pipeline": "pp pipe pipeline stage",
    "context": "cp sp context seq sequence ring ulysses",
    "tensor": "tp mp tensor model",
}
_KINDS = {word: kind for kind, words in _WORDS.items() for word in words.split()}
# Each gives the mesh of a library that sets the whole process up, or None.
_launchers: list[Callable[[], Mesh | None]] = []


class _Dimension(NamedTuple):
    name: str
    size: int
    place: int

    @property
    def kinds(self) -> set[str]:
        """What its name says. A flattened dimension, such as `dp_shard_cp`, has several."""
        kinds = {_KINDS[word] for word in re.findall("[a-z]+", self.name.lower()) if word in _KINDS}
        return kinds - {"tensor"} if "pipeline" in kinds else kinds  # "pipeline_model_parallel"


def register_launcher(mesh_of: Callable[[], Mesh | None]) -> None:
    _launchers.append(mesh_of)


def checked_mesh(mesh: Any) -> Mesh:
    if isinstance(mesh, Mapping):
        mesh = {str(name): checked_steps(f"mesh[{name!r}]", size) for name, size in mesh.items()}
    elif not hasattr(mesh, "mesh_dim_names"):
        raise TypeError(
            f"mesh= is a {type(mesh).__name__}. Pass a DeviceMesh, or the dimensions' sizes with "
            'the outermost first, as in {"pp": 2, "dp": 4, "tp": 8}.'
        )
    for dimension in _dimensions(mesh, 0):
        if len(dimension.kinds) != 1:
            raise ValueError(
                f"mesh= has a dimension named {dimension.name!r}, which does not say how it splits "
                'the work. Give the whole mesh, and name its dimensions "dp", "tp", "pp" and "cp".'
            )
    return mesh  # type: ignore[no-any-return]


def layout_of(mesh: Mesh | None, model: Any, rank: int, devices: int) -> Layout:
    """Ranks that no mesh accounts for are taken for data replicas, and rank 0 checks that."""
    if mesh is None and devices > 1:
        mesh = next((found for launcher in _launchers if (found := launcher()) is not None), None)
    if mesh is not None:
        dimensions = _dimensions(mesh, rank)
        if devices % (covered := math.prod(one.size for one in dimensions)):
            raise ValueError(
                f"The mesh has {covered} ranks, which does not divide the job's {devices}. "
                "Pass the sizes that this job runs with."
            )
        if covered == devices:
            return _layout(dimensions, devices)
    elif devices > 1 and isinstance(model, getattr(loaded("torch.nn"), "Module", ())):
        dimensions = _dimensions_of_model(model, rank)
    else:
        return Layout(devices)
    layout = _layout(dimensions, devices)
    return replace(layout, fingerprint=fingerprint_of(model, layout.place))


def _layout(dimensions: Sequence[_Dimension], devices: int) -> Layout:
    split, place = dict.fromkeys(Axes._fields, 1), dict.fromkeys(Axes._fields, 0)
    for dimension in dimensions:
        if len(dimension.kinds) > 1:
            doubt = f"the model's mesh joins several kinds of parallelism in {dimension.name!r}"
            return Layout(devices, doubt=doubt)
        for kind in dimension.kinds - {"data"}:
            split[kind] *= dimension.size
            place[kind] = place[kind] * dimension.size + dimension.place
    return Layout(devices, Axes(**split), Axes(**place))


def _dimensions(mesh: Mesh, rank: int) -> list[_Dimension]:
    """Those that split anything."""
    if isinstance(mesh, Mapping):
        names, sizes = list(mesh), list(mesh.values())
        places = [rank // math.prod(sizes[at + 1 :]) % size for at, size in enumerate(sizes)]
    else:
        names, sizes = list(mesh.mesh_dim_names or [""] * mesh.ndim), list(mesh.shape)
        places = list(mesh.get_coordinate() or [0] * mesh.ndim)
    return [one for one in map(_Dimension, names, sizes, places) if one.size > 1]


def _dimensions_of_model(model: Any, rank: int) -> list[_Dimension]:
    """Those of the mesh that its own was sliced from, if that one's names say enough."""
    spread = [one for one in model.parameters() if hasattr(one, "device_mesh")]
    if not spread:
        return []
    mesh = max((one.device_mesh for one in spread), key=lambda mesh: mesh.size())
    whole = _dimensions(root_mesh(mesh), rank)
    if all(len(dimension.kinds) == 1 for dimension in whole):
        return whole
    # Where a name says nothing, the placements do. FSDP shards over the first that is sharded.
    placements = {one.placements for one in spread if one.device_mesh == mesh}
    is_fsdp = any(hasattr(module, "unshard") for module in model.modules())
    dimensions = []
    axes = [at for at in range(mesh.ndim) if mesh.size(at) > 1]
    sharded = [at for at in axes if any(not each[at].is_replicate() for each in placements)]
    for at, dimension in zip(axes, _dimensions(mesh, rank), strict=True):
        name = "tensor" if at in sharded[is_fsdp:] else "data"
        dimensions.append(dimension if dimension.kinds else dimension._replace(name=name))
    return dimensions

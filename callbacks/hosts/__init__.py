"""An adapter for each training library, and the door that tells which of them is calling."""

from .._utils.tensors.passes import register_call_stack
from ..hooks import gate
from ..hooks.flop_sources import FlopSources, register_flop_sources
from ..hooks.meshes import register_launcher
from ..runs.trial import register_sweeps
from .detect import Detector
from .lightning.peaks import peak_flops
from .meshes import mesh_of_accelerate
from .sweeps.hydra import Hydra
from .sweeps.optuna import Optuna
from .sweeps.ray import RayTune
from .sweeps.wandb import WandbAgent
from .torch_stack import TorchStack
from .transformers.flops import formula_for

gate.install(Detector())
register_sweeps(Optuna(), RayTune(), WandbAgent(), Hydra())
register_call_stack(TorchStack())
register_launcher(mesh_of_accelerate)
register_flop_sources(FlopSources(peak_flops, formula_for))

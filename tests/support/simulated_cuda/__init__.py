"""Two simulated CUDA GPUs for a torch that has none. `install` changes the process for good.

Tensors stay plain `torch.Tensor`s. A tag on their storage says which GPU holds them, and `.device`
reads that tag. A dispatch mode in every thread sees each kernel and puts it on the thread's current
stream, whose vector clock says what is ordered before it. Values are computed at once, but the
device never counts as having run what nobody has waited for: a pinned buffer holds NaN until then,
and a read that no event orders gives NaN.

`seen` has the syncs, hazards, contexts and launches. There is no model of time, of CUDA's autocast,
of `torch.compile`, of NCCL, or of a sync inside a kernel other than those in `kernels._syncs`.
"""


class DoesNotFitError(Exception):
    """The simulation leans on torch's private parts, and this torch has others."""


def install():
    try:
        from . import patches

        patches.apply()
        patches.try_out()
    except Exception as error:
        raise DoesNotFitError(f"the simulated GPUs do not fit this torch: {error!r}") from error

#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --time=4:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append
# Submit it from a folder that all nodes share: sbatch examples/preemptible.slurm
#
# The warning before the time limit is SIGTERM, which torchrun passes on. SIGUSR1 would kill
# torchrun, unless its --signals-to-handle names it.

# This shell gets SIGTERM only when SLURM itself ends the job: on scancel, or to requeue it.
trap 'exit 143' TERM

head_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
rm -f preempted
srun torchrun --nnodes="$SLURM_NNODES" --nproc-per-node=auto --rdzv-backend=c10d \
    --rdzv-endpoint="$head_node:29500" --rdzv-id="$SLURM_JOB_ID" examples/preemptible.py
status=$?

# SLURM does not requeue a job that has ended by itself after a warning. torchrun's status is the
# same as after a failure, so the script leaves this file.
if [[ -e preempted ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"

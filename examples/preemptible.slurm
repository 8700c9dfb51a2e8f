#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Submit it from a folder that all nodes share: sbatch examples/preemptible.slurm

head_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
started=$SECONDS

# On pre-emption, torchrun passes SLURM's SIGTERM on and waits 30 seconds. SLURM then requeues the
# job by itself. The time limit leaves ten of the job's minutes for the start and the exit.
srun torchrun --nnodes="$SLURM_NNODES" --nproc-per-node=gpu --rdzv-backend=c10d \
    --rdzv-endpoint="$head_node:29500" --rdzv-id="$SLURM_JOB_ID" \
    examples/preemptible.py --time-limit=230m

# A job that has used its time is not requeued by SLURM. One that fails early should not be.
if [[ ! -e final.pt ]] && ((SECONDS - started > 3 * 3600)); then
    scontrol requeue "$SLURM_JOB_ID"
fi

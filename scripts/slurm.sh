#!/usr/bin/env bash
# sbatch scripts/slurm.sh --config hatespeech_large --out runs/large
#
# A requeued job runs the same command on the same --out, and so continues where it stopped.
#SBATCH --job-name=triage
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail

# SLURM requeues a pre-empted job itself, but not one that runs out of time.
trap 'scontrol requeue "$SLURM_JOB_ID"' USR1

srun python scripts/train.py "$@" \
    --trainer.num_nodes "$SLURM_JOB_NUM_NODES" \
    --trainer.devices "$SLURM_NTASKS_PER_NODE" \
    --trainer.enable_progress_bar false &
wait $! # in the background, because bash runs no trap while it waits for a foreground command

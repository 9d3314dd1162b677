#!/bin/bash
# A sweep as a SLURM job array, with one GPU for each task:
#
#     sbatch scripts/sweep.sbatch grid.toml results
#
# Submit it from an active environment, and again until every point is done. The array must
# count from 0 without gaps. To rerun a few of its tasks, set SHARDS to the whole array's size.
#SBATCH --job-name=mrc-sweep
#SBATCH --array=0-7
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# `exec` lets SLURM's SIGTERM reach the sweep. `--device gpu` fails on a node without one.
exec mrc-jax sweep "$1" --out "$2" --device gpu \
    --shard "$SLURM_ARRAY_TASK_ID/${SHARDS:-$SLURM_ARRAY_TASK_COUNT}"

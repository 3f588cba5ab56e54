#!/usr/bin/env bash
# sbatch [--nodes N] train/slurm.sh RECIPE DIR
# One process for each GPU. DIR must be on storage that all nodes share.
#SBATCH --job-name=gesr-train
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=10
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail
recipe=${1:?usage: sbatch train/slurm.sh RECIPE DIR}
out=${2:?usage: sbatch train/slurm.sh RECIPE DIR}

srun gesr train "$recipe" --out "$out" --cache "$out/shards" --distributed
status=$?
# 143: SIGTERM came before the time limit, and the run has saved.
if [ "$status" -eq 143 ]; then
  exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"

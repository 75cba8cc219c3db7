#!/bin/bash
# Runs search.py on a Ray cluster that lasts as long as the Slurm job. Submit it from this directory, in the
# environment that has raypga: sbatch slurm.sh. Every node must see that environment at the same path.
#SBATCH --job-name=raypga
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=01:00:00
# symmetric-run ends with `ray stop`, which would also end your other Ray jobs on a shared node.
#SBATCH --exclusive
set -euo pipefail

# Without a token, any user who can reach the nodes could run code on them. Needs Ray 2.52 or later.
RAY_AUTH_TOKEN=$(python -c "import secrets; print(secrets.token_hex(32))")
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token

# The command after -- runs on the first node only, once all nodes have joined.
head_address="$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p):6379"
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" ray symmetric-run \
    --address "$head_address" --min-nodes "$SLURM_JOB_NUM_NODES" --num-cpus "$SLURM_CPUS_PER_TASK" -- \
    env RAY_ADDRESS=auto python search.py --out result.npz

#!/usr/bin/env bash
# Runs one Overhand job on a cluster of its own: a scheduler here, and a worker for each GPU or task.
#
#   sbatch --nodes 4 --gpus-per-node 8 job.sbatch shuffle events/ --on user_id --output by-user
#
# OVERHAND names the program, if it is not on the PATH, and OVERHAND_INTERFACE the network, such as ib0.
#SBATCH --job-name=overhand
# All of each node's CPUs and memory. Slurm would otherwise give a task one CPU and its share.
#SBATCH --exclusive
#SBATCH --mem=0
set -euo pipefail

overhand=${OVERHAND:-overhand}
# The submit folder and the home folder, which has the token, must be shared by all nodes.
file=$PWD/.overhand-$SLURM_JOB_ID.json
network=(--host "${OVERHAND_HOST:-$SLURMD_NODENAME}")
[ -z "${OVERHAND_INTERFACE:-}" ] || network=(--interface "$OVERHAND_INTERFACE")
# Some releases of Slurm do not pass this on by themselves.
step=(srun ${SLURM_CPUS_PER_TASK:+--cpus-per-task "$SLURM_CPUS_PER_TASK"})

workers=$("${step[@]}" "$overhand" worker --dry-run | wc -l)
"$overhand" scheduler "${network[@]}" --port 0 --scheduler-file "$file" &
trap '"$overhand" shutdown --scheduler-file "$file" >&2 || kill $(jobs -p) 2>/dev/null; wait' EXIT
# A lost worker costs only its share, so it must not end the step.
"${step[@]}" --kill-on-bad-exit=0 --wait=0 "$overhand" worker --scheduler-file "$file" \
    ${OVERHAND_INTERFACE:+--interface "$OVERHAND_INTERFACE"} &
"$overhand" "$@" --scheduler-file "$file" --wait-for-workers "$workers"

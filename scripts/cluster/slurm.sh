#!/bin/bash
# An array of fuzzers over a shared file system, then one job that minimizes and analyzes:
#   job=$(sbatch --parsable --array=0-99 slurm.sh fuzz /shared/parser file:///shared/remote)
#   sbatch --dependency="afterany:$job" slurm.sh upkeep /shared/parser file:///shared/remote
#SBATCH --job-name=cgfuzz
#SBATCH --cpus-per-task=2
#SBATCH --mem=7G
#SBATCH --time=04:15:00
set -euo pipefail

usage="usage: slurm.sh fuzz|upkeep TARGET URL"
role=${1:?$usage} target=${2:?$usage} remote=${3:?$usage}
common=(--target "$target" --name "$(basename "$target")" --sync "$remote")

case $role in
fuzz)
    # Folders that outlive the job, so that what could not be sent goes with the next one.
    folder=${FUZZ_STATE:-fuzz-state}/task-${SLURM_ARRAY_TASK_ID:-0}
    exec cgfuzz run "${common[@]}" --corpus "$folder/corpus" --crashes "$folder/crashes" \
        --machine "task-${SLURM_ARRAY_TASK_ID:-0}" --workers "${SLURM_CPUS_PER_TASK:-1}" \
        --time "${FUZZ_TIME:-4h}" --fail-on new
    ;;
upkeep)
    cgfuzz sync "$remote" --status
    cgfuzz cmin --all-counts "${common[@]}"
    exec cgfuzz triage "${common[@]}" --fail-on new
    ;;
*)
    echo "$usage" >&2
    exit 2
    ;;
esac

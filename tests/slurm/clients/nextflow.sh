#!/usr/bin/env bash
# Runs pipeline.nf with Nextflow's Slurm executor, in the present folder.
set -euo pipefail
cp "$(dirname "$0")/pipeline.nf" .
cat >nextflow.config <<END
process.executor = 'slurm'
executor.pollInterval = '1 sec'
executor.queueStatInterval = '2 sec'
executor.exitReadTimeout = '5 sec'
END
export NXF_DISABLE_CHECK_LATEST=true

nextflow run pipeline.nf -with-trace
diff - <(sed 's/ as task /\ntask /' results.txt | sort) <<END
attempt 2
element 7
element 8
element 9
square 1 on 1 GPU and 2 CPUs
square 4 on 1 GPU and 2 CPUs
square 9 on 1 GPU and 2 CPUs
task 0
task 1
task 2
END

if nextflow run pipeline.nf --abort; then exit 1; fi
until [ -z "$(squeue -h)" ]; do sleep 0.1; done
sacct -n -X -P -o JobName,State | grep '^nf-endless|CANCELLED'

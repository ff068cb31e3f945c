// Tasks with a card, an array, a retry, and a task that Nextflow has to cancel.
params.abort = false

process square {
    cpus 2
    memory '500 MB'
    time '5m'
    clusterOptions '--gres=gpu:1'

    input:
    val x

    output:
    stdout

    script:
    """
    echo "square ${x * x} on \$SLURM_GPUS_ON_NODE GPU and \$SLURM_CPUS_PER_TASK CPUs"
    """
}

process element {
    array 3

    input:
    val x

    output:
    stdout

    script:
    """
    echo "element ${x} as task \$SLURM_ARRAY_TASK_ID"
    """
}

// The first attempt dies without leaving an exit status, so only squeue can tell that it is gone.
process retried {
    errorStrategy 'retry'

    output:
    stdout

    script:
    """
    if [ ${task.attempt} = 1 ]; then scancel --batch --signal=KILL \$SLURM_JOB_ID; sleep 600; fi
    echo "attempt ${task.attempt}"
    """
}

process endless {
    script:
    """
    touch ${launchDir}/up
    sleep 600
    """
}

process failing {
    script:
    """
    until [ -e ${launchDir}/up ]; do sleep 0.1; done
    exit 3
    """
}

workflow {
    if (params.abort) {
        endless()
        failing()
    } else {
        square(channel.of(1, 2, 3))
            .mix(element(channel.of(7, 8, 9)), retried())
            .collectFile(name: 'results.txt', storeDir: launchDir)
    }
}

//! The settings that no reader carries over, and what to say of each.
//!
//! A setting is passed over quietly only if it is listed here, as plumbing or with a value that asks
//! for what Rota does anyway. Any other gets an entry of its own.

use super::report::Report;
use super::syntax::Field;

/// What a line or a file may have.
pub(super) struct Known {
    /// The keys that only concern Slurm's daemons.
    plumbing: &'static str,
    /// Keys, the values with which they change nothing, and what holds in Rota.
    others: &'static [(&'static str, &'static str, &'static str)],
}

const NO_LIMIT: &str = "-1 unlimited infinite";
const NO_SCRIPTS: &str = "Rota runs no script before or after a job";
const NO_POWER_SAVING: &str = "Rota neither powers nodes down nor changes their frequencies";
const ORDER: &str = "Rota orders jobs by tier, QOS priority, and then fair share or age";
const MAX_MEMORY: &str = "limit a whole job's memory with `mem` under `limits.per_job`";
const AT_THE_LIMIT: &str = "a job is stopped at its time limit";
const BY_POLICY: &str = "a submit policy can refuse such jobs; until then they are let in";
const OWN_CPUS: &str = "Rota gives a job CPUs near its cards";
const AT_ONCE: &str = "a job can be preempted at once, and then has `grace` under [scheduler]";
const NO_SUCH_LIMIT: &str = "Rota has no such limit";

pub(super) const CLUSTER: Known = Known {
    plumbing: "AccountingStorageBackupHost AccountingStorageExternalHost AccountingStorageHost \
        AccountingStorageLoc AccountingStorageParameters AccountingStoragePass AccountingStoragePort \
        AccountingStorageTRES AccountingStorageType AccountingStorageUser AccountingStoreFlags \
        AccountingStoreJobComment AcctGatherNodeFreq AuthAltParameters AuthAltTypes AuthInfo AuthType \
        BatchStartTimeout BcastExclude BcastParameters CacheGroups CommunicationParameters \
        CompleteWait ControlAddr ControlMachine CoreSpecPlugin CredType CryptoType DebugFlags \
        EioTimeout EpilogMsgTime ExtSensorsFreq FastSchedule GetEnvTimeout GroupUpdateForce \
        GroupUpdateTime HashPlugin JobAcctGatherFrequency JobAcctGatherParams JobAcctGatherType \
        JobCompHost JobCompLoc JobCompParams JobCompPass JobCompPort JobCompUser \
        JobCredentialPrivateKey JobCredentialPublicCertificate KeepAliveTime LaunchType LogTimeFormat \
        MaxDBDMsgs MaxJobId MaxNodeCount MessageTimeout MinJobAge MpiParams PluginDir PrEpParameters \
        PriorityCalcPeriod ProctrackType PrologEpilogTimeout ReconfigFlags ResumeRate ResumeTimeout \
        RoutePlugin SchedulerPort SchedulerTimeSlice SelectType SelectTypeParameters SlurmctldAddr \
        SlurmctldDebug SlurmctldHost SlurmctldLogFile SlurmctldParameters SlurmctldPidFile \
        SlurmctldPort SlurmctldSyslogDebug SlurmctldTimeout SlurmdDebug SlurmdLogFile SlurmdParameters \
        SlurmdPidFile SlurmdPort SlurmdSpoolDir SlurmdSyslogDebug SlurmdTimeout SlurmdUser \
        SlurmSchedLogFile SlurmSchedLogLevel SlurmUser SrunPortRange StateSaveLocation SuspendRate \
        SuspendTimeout SwitchParameters TaskPlugin TCPTimeout TLSType TmpFS TopologyParam TreeWidth \
        UnkillableStepTimeout MemLimitEnforce",
    others: &[
        (
            "Prolog Epilog PrologSlurmctld EpilogSlurmctld TaskProlog TaskEpilog SrunProlog \
             SrunEpilog ResvProlog ResvEpilog UnkillableStepProgram",
            "",
            NO_SCRIPTS,
        ),
        ("PrEpPlugins", "prep/script", NO_SCRIPTS),
        ("JobCompType", "none", "ended jobs are in `rota history`, and [notify] can run a command"),
        (
            "PrologFlags LaunchParameters TaskPluginParam",
            "none",
            "Rota sets up each job in one way",
        ),
        ("UsePAM", "0 no", "a job has its submitter's limits, and PAM is not asked"),
        ("JobSubmitPlugins", "", "name your job_submit.lua as `script` under [policy]"),
        ("CliFilterPlugins", "none", "only a submit policy changes jobs, on the server"),
        (
            "PlugStackConfig SlurmctldPlugstack BurstBufferType NodeFeaturesPlugins SwitchType \
             CheckpointType MCSPlugin MCSParameters PowerPlugin PowerParameters",
            "none",
            "Rota loads none of Slurm's plugins",
        ),
        (
            "AcctGatherEnergyType AcctGatherFilesystemType AcctGatherInterconnectType \
             AcctGatherProfileType ExtSensorsType",
            "none",
            "Rota measures a job's CPUs, memory and cards only",
        ),
        ("JobContainerType", "none", "jobs see the node's own /tmp"),
        ("MaxMemPerCPU MaxMemPerNode", "0 unlimited", MAX_MEMORY),
        (
            "PriorityWeightAssoc PriorityWeightJobSize PriorityWeightPartition PriorityWeightTRES \
             PriorityWeightAge PriorityWeightQOS PriorityFavorSmall PriorityFlags PriorityMaxAge \
             PriorityParameters PrioritySiteFactorParameters PrioritySiteFactorPlugin",
            "0 no none",
            ORDER,
        ),
        ("FairShareDampeningFactor", "1", ORDER),
        ("SchedulerParameters", "", "Rota's scheduler has only the settings under [scheduler]"),
        ("TopologyPlugin", "none topology/default", "Rota knows nothing of the network's switches"),
        ("MailProg MailDomain", "", "mail goes through sendmail, or a command, under [notify]"),
        (
            "HealthCheckInterval HealthCheckNodeState HealthCheckProgram",
            "0",
            "Rota checks cards itself, and runs no health script",
        ),
        ("Licenses", "", "Rota counts resources per node only, with `gres`"),
        ("JobRequeue", "1 yes", "a job is requeued unless it says otherwise"),
        ("RequeueExit RequeueExitHold", "", "a job asks to run again with --retries"),
        ("JobFileAppend", "0 no", "output is appended only with --open-mode=append"),
        ("KillOnBadExit", "0 no", "a step's other tasks go on, unless srun has -K"),
        ("WaitTime", "0", "srun waits for all of a step's tasks"),
        (
            "InactiveLimit",
            "0",
            "a job ends when its srun or salloc has gone, and not when that stalls",
        ),
        ("OverTimeLimit", "0", AT_THE_LIMIT),
        ("ResvOverRun", "0", "a booking ends on time"),
        ("PreemptExemptTime PreemptParameters", "0 -1 00:00:00", AT_ONCE),
        ("MpiDefault", "none", "srun has no PMI; start MPI programs with mpirun"),
        ("FirstJobId", "1", "Rota's job ids begin at 1"),
        ("MaxJobCount", "", "limit the queue with `total = { queued = N }` under [limits]"),
        ("MaxArraySize MaxStepCount MaxTasksPerNode MaxBatchRequeue", "", NO_SUCH_LIMIT),
        ("VSizeFactor", "0", "Rota does not limit virtual memory"),
        ("DisableRootJobs", "no 0", BY_POLICY),
        ("PrivateData", "none", "everyone sees the queue, but not others' commands or output"),
        ("PropagateResourceLimits", "all", "a job has its submitter's limits"),
        ("PropagateResourceLimitsExcept", "none", "a job has its submitter's limits"),
        ("PropagatePrioProcess", "0", "a job does not get its submitter's niceness"),
        ("AllowSpecResourcesUsage", "no 0", "no job gets more CPUs than a node's `cpus`"),
        ("TrackWCKey", "no 0", "a job's --wckey is kept, and nothing is counted by it"),
        (
            "InteractiveStepOptions SallocDefaultCommand",
            "",
            "salloc starts a shell in the job, with no command of the site's",
        ),
        ("X11Parameters", "", "Rota does not forward X11"),
        ("ScronParameters", "", "Rota has no scrontab; call sbatch from cron"),
        ("FederationParameters", "", "a partition can forward its jobs to another cluster"),
        (
            "BackupAddr BackupController SlurmctldPrimaryOffProg SlurmctldPrimaryOnProg",
            "",
            "Rota has one server, and running jobs outlast its restart",
        ),
        (
            "SuspendProgram ResumeProgram ResumeFailProgram RebootProgram SuspendExcNodes \
             SuspendExcParts SuspendExcStates CpuFreqDef CpuFreqGovernors GpuFreqDef",
            "",
            NO_POWER_SAVING,
        ),
        ("SuspendTime", "-1 infinite none", NO_POWER_SAVING),
    ],
};

pub(super) const NODE: Known = Known {
    plumbing: "Port BcastAddr Reason",
    others: &[
        ("TmpDisk", "0", "Rota does not place jobs by their --tmp"),
        ("CpuBind RestrictedCoresPerGPU", "none 0", OWN_CPUS),
    ],
};

pub(super) const NODE_SET: Known = Known { plumbing: "", others: &[] };

pub(super) const PARTITION: Known = Known {
    plumbing: "ResumeTimeout SuspendTimeout",
    others: &[
        ("AllocNodes AllowQos", "all", BY_POLICY),
        ("DenyQos", "", BY_POLICY),
        ("DenyAccounts", "", "the partition is open to these; list the others in its `accounts`"),
        ("DisableRootJobs ReqResv", "no", BY_POLICY),
        ("MaxNodes MaxCPUsPerNode MaxCPUsPerSocket", NO_LIMIT, NO_SUCH_LIMIT),
        ("MinNodes", "0 1", NO_SUCH_LIMIT),
        ("MaxMemPerCPU MaxMemPerNode", "0 unlimited", MAX_MEMORY),
        ("State", "up", "a partition is always up; `rota drain` stops its nodes"),
        ("Alternate", "", "a job names several partitions itself, as -p a,b"),
        ("Hidden", "no", "everyone sees every partition"),
        (
            "OverSubscribe Shared ExclusiveUser ExclusiveTopo",
            "no",
            "jobs share nodes unless they have --exclusive, and never share CPUs",
        ),
        ("LLN", "no", "`placement = \"spread\"` under [scheduler] holds for all partitions"),
        ("SelectTypeParameters", "", "`memory` under [scheduler] holds for all partitions"),
        ("CpuBind", "none", OWN_CPUS),
        ("GraceTime", "0", AT_ONCE),
        ("OverTimeLimit", "0 none", AT_THE_LIMIT),
        ("PreemptMode", "off", "Slurm heeds this only with PreemptType=preempt/partition_prio"),
        ("PriorityJobFactor", "1", ORDER),
        ("TRESBillingWeights", "", "fair share weighs cards and CPUs in Rota's own way"),
        ("SuspendTime PowerDownOnIdle", "-1 infinite no", NO_POWER_SAVING),
    ],
};

/// Rota finds for itself how cards and cores are joined.
pub(super) const DEVICE: Known =
    Known { plumbing: "AutoDetect Cores CPUs Links Flags", others: &[] };

pub(super) const CGROUP: Known = Known {
    plumbing: "CgroupAutomount CgroupMountpoint CgroupPlugin CgroupReleaseAgentDir EnableControllers \
        IgnoreSystemd IgnoreSystemdOnFailure SystemdTimeout TaskAffinity ConstrainCores \
        ConstrainDevices ConstrainRAMSpace ConstrainSwapSpace",
    others: &[
        ("AllowedRAMSpace", "100", "a job is held to exactly its --mem"),
        ("AllowedSwapSpace MemorySwappiness", "0", "a job that is held to its --mem has no swap"),
        ("MaxRAMPercent MaxSwapPercent", "100", "a job without --mem is held to nothing"),
        ("MinRAMSpace", "30", "a job is held to exactly its --mem"),
        (
            "ConstrainKmemSpace AllowedKmemSpace MaxKmemPercent MinKmemSpace",
            "no",
            "the kernel's memory counts towards a job's --mem",
        ),
        ("AllowedDevicesFile", "", "a job may open every device but others' cards"),
        ("SignalChildrenProcesses", "no", "Rota signals a job's processes in one way"),
    ],
};

const UNCOUNTED: (&str, &str, &str) = (
    "GrpJobsAccrue GrpTRESRunMins GrpWall GrpCPUMins GrpCPURunMins GrpCPUs GrpMemory GrpNodes \
     MaxCPUMinsPerJob MaxCPUMins MaxCPUsPerJob MaxCPUs MaxNodesPerJob MaxNodes MaxJobsAccrue \
     MaxTRESMins MaxTRESMinsPerJob MaxTRESPerNode MaxTRESRunMins MinPrioThreshold MinPrioThres",
    NO_LIMIT,
    NO_SUCH_LIMIT,
);

pub(super) const ASSOCIATION: Known = Known {
    plumbing: "Description Organization Comment Classification",
    others: &[
        UNCOUNTED,
        ("DefaultQOS", "normal -1", "a job without --qos has `normal`, and its partition's QOS"),
        ("Priority", "0 -1", ORDER),
        ("DefaultWCKey WCKeys", "", "a job's --wckey is kept, and nothing is counted by it"),
        ("Flags", "", "Rota has no flags on accounts"),
    ],
};

pub(super) const QOS: Known = Known {
    plumbing: "Description ID",
    others: &[
        UNCOUNTED,
        (
            "MaxJobsAccruePA MaxJobsAccruePerAccount MaxJobsAccruePU MaxJobsAccruePerUser MinTRES \
             MinTRESPerJob MaxTRESRunMinsPA MaxTRESRunMinsPerAccount MaxTRESRunMinsPU \
             MaxTRESRunMinsPerUser",
            NO_LIMIT,
            NO_SUCH_LIMIT,
        ),
        (
            "MaxJobsPA MaxJobsPerAccount MaxSubmitPA MaxSubmitJobsPA MaxSubmitJobsPerAccount \
             MaxTRESPA MaxTRESPerAccount",
            NO_LIMIT,
            "give each account that limit, under `limits.total`",
        ),
        ("GraceTime PreemptExemptTime", "0 -1 00:00:00", AT_ONCE),
        ("UsageFactor LimitFactor", "1 1.0 1.000000 -1", "use and limits count alike in every QOS"),
        ("UsageThreshold UsageThres", "0 0.000000 -1", "low fair share never holds a job back"),
    ],
};

impl Known {
    /// Reports a field that no reader took.
    pub fn leave_out(&self, field: &Field, report: &mut Report) {
        let names = |keys: &str| keys.split_whitespace().any(|key| field.is(key));
        let is_neutral = |values: &str| {
            let is_it = |value| field.says(&[value]) || value == "none" && field.mentions("/none");
            field.says(&["", "(null)"]) || values.split_whitespace().any(is_it)
        };
        match self.others.iter().find(|(keys, ..)| names(keys)) {
            None if names(self.plumbing) => report.plumbing(field),
            None => report.omit_field(field, "Rota does not know this setting"),
            Some((_, values, _)) if is_neutral(values) => report.plumbing(field),
            Some((.., why)) => report.omit_field(field, why),
        }
    }
}

//! The built binary, used as people use it.

mod bad_input;
mod cards;
mod cluster;
mod crashes;
mod disks;
mod floods;
mod formats;
mod forwarding;
mod history;
mod instances;
mod interactive;
mod jobs;
mod lost_work;
mod manual;
mod policy;
mod recipes;
mod results;
mod simulator;
mod slurm;
mod stopping;
mod storage;
mod upgrade;
mod users;

mod damage;
mod grace;
mod misspellings;
mod neighbours;
mod patience;
mod retention;
mod secrets;
mod speaking;
mod stalls;

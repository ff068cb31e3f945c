//! What `--json` prints. Fields are only ever added. Times are whole seconds.

mod bookings;
mod budgets;
mod cluster;
mod job;
mod lab;
mod people;
pub mod queue;

pub(crate) use bookings::stretches;
pub use bookings::{BookingView, booked_times, bookings};
pub use budgets::{BudgetView, budgets, gpu_hours};
pub use cluster::{
    AccountView, GpuState, GpuView, NodeState, NodeView, Phrase, WindowView, accounts, gpus, nodes,
};
pub use job::{
    ArrayView, EfficiencyView, ForwardedView, JobEventView, JobView, OptionsView, RequestView,
    RunView,
};
pub use lab::{LabView, LimitView, PartitionView, QosView, lab};
pub use people::{Allowance, PersonView, people};

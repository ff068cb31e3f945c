//! The frozen twins of the messages. [`crate::formats`] says how they may change.

mod client;
mod link;
mod run;

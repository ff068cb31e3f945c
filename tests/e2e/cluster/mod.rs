//! A server with nodes.

mod admin;
mod faults;
mod reach;
mod spanning;
mod trust;

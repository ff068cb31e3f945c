//! Real cards, through a stand-in NVML library and sysfs trees.

mod confinement;
mod discovery;
mod h100;
mod health;
mod outside;
mod seeing;
mod sharing;
mod vendors;

//! Real cards, through a stand-in NVML library and sysfs trees.

mod cold;
mod confinement;
mod cuda;
mod desktops;
mod discovery;
mod h100;
mod health;
mod outside;
mod reports;
mod seeing;
mod sharing;
mod vendors;
mod web;

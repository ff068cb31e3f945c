//! Jobs in images, the containers that jobs start themselves, and JupyterHub.

mod engines;
mod hub;
mod images;

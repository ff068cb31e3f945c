//! With default settings, nothing stops, repeats or erases work that nobody asked it to.

mod backups;
mod output_files;
mod task_names;

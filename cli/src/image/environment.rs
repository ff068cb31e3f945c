//! Which of a job's variables reach its container.
//!
//! Apptainer passes on each variable that the image does not set itself, and lets one that is named
//! `APPTAINERENV_NAME` win over the image's.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use crate::payload::{Environment, set_default};
use crate::snapshot::workdir;

/// These lead to the host's programs, libraries and data files, which would hide the image's own.
/// A name that ends in `_` is a prefix.
const OF_HOST: &str = "PATH LD_ PYTHONHOME PYTHONSTARTUP PYTHONUSERBASE VIRTUAL_ENV \
    VIRTUAL_ENV_PROMPT CONDA_ _CE_ _CONDA_ MAMBA_ PYENV_ UV_PROJECT_ENVIRONMENT UV_PYTHON CUDA_HOME \
    CUDA_PATH ROCM_PATH CC CXX CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH PKG_CONFIG_PATH \
    CMAKE_PREFIX_PATH PERL5LIB R_HOME R_LIBS R_LIBS_USER JAVA_HOME JULIA_LOAD_PATH NODE_PATH GEM_HOME \
    GEM_PATH SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE BASH_ENV BASH_FUNC_ \
    MODULEPATH LMOD_ PROMPT_COMMAND";
/// An image's own values for these, such as `NVIDIA_VISIBLE_DEVICES=all`, would be wrong in a job.
const OF_JOB: &str = "ROTA_ SLURM_ PET_ ZE_ MASTER_ADDR MASTER_PORT NODE_RANK NNODES \
    CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER NVIDIA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES \
    HIP_VISIBLE_DEVICES GPU_DEVICE_ORDINAL XLA_PYTHON_CLIENT_PREALLOCATE TF_FORCE_GPU_ALLOW_GROWTH";
const FOR_PULLING: &str = "HOME XDG_CACHE_HOME TMPDIR APPTAINER_ SINGULARITY_ DOCKER_CONFIG \
    SSL_CERT_FILE SSL_CERT_DIR HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy";

fn is_among(name: &OsStr, list: &str) -> bool {
    let name = name.to_string_lossy();
    list.split_whitespace()
        .any(|entry| name == entry || entry.ends_with('_') && name.starts_with(entry))
}

pub fn is_needed_to_pull(name: &OsStr) -> bool {
    is_among(name, FOR_PULLING)
}

/// The environment to start Apptainer with. `root` is the image as Apptainer gets it.
pub fn for_apptainer(
    job: &Environment,
    keep: &[OsString],
    project: &Path,
    root: &Path,
) -> Environment {
    // Apptainer applies `APPTAINERENV_*` after this script, which a folder that was made by hand may lack.
    let scripts = root.join(".singularity.d/env");
    let can_override = !scripts.is_dir() || scripts.join("99-base.sh").exists();
    let (mut all, mut overrides) = (Environment::new(), Environment::new());
    for (name, value) in job {
        let is_kept = keep.contains(name);
        if (is_kept || is_among(name, OF_JOB)) && can_override && name != "HOME" {
            let mut prefixed = OsString::from("APPTAINERENV_");
            prefixed.push(name);
            overrides.push((prefixed, value.clone()));
        } else if name == "PYTHONPATH" && !is_kept {
            all.extend(own_python_path(value, project).map(|list| (name.clone(), list)));
        } else if is_kept || !is_among(name, OF_HOST) {
            all.push((name.clone(), value.clone()));
        }
    }
    // The home folder is mounted, and `~/.local` has packages that were built for the host.
    set_default(&mut all, "PYTHONNOUSERSITE", "1");
    all.extend(overrides);
    all
}

/// The entries that lead to the project's own code, and not to installed packages.
fn own_python_path(list: &OsStr, project: &Path) -> Option<OsString> {
    let is_own = |entry: &Path| {
        (entry.is_relative() || entry.starts_with(project))
            && !entry.ends_with(workdir::PYTHON)
            && !entry.iter().any(|part| part == "site-packages" || part == "dist-packages")
    };
    let own =
        std::env::join_paths(std::env::split_paths(list).filter(|entry| is_own(entry))).ok()?;
    (!own.is_empty()).then_some(own)
}

/// The flags that bring in the drivers' libraries. Intel's cards need only `/dev`, which is mounted.
pub fn card_flags(job: &Environment) -> impl Iterator<Item = &'static str> {
    let names_cards = |mask: &str| {
        job.iter().any(|(name, value)| name == mask && !value.is_empty() && value != "void")
    };
    let flags = [("NVIDIA_VISIBLE_DEVICES", "--nv"), ("ROCR_VISIBLE_DEVICES", "--rocm")];
    flags.into_iter().filter(move |(mask, _)| names_cards(mask)).map(|(_, flag)| flag)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_makers_cards_get_their_own_flag() {
        let flags = |nvidia: &str, amd: &str| {
            let masks = [("NVIDIA_VISIBLE_DEVICES", nvidia), ("ROCR_VISIBLE_DEVICES", amd)];
            let job = masks.map(|(name, value)| (name.into(), value.into())).to_vec();
            card_flags(&job).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(
            [flags("GPU-1", ""), flags("void", "0"), flags("void", "")],
            ["--nv", "--rocm", ""]
        );
    }
}

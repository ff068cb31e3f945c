//! Waits for tests whose subject is that something does not hang.

use std::time::{Duration, Instant};

use rota_tests::*;

/// As [`until`], where taking long is itself the fault.
#[track_caller]
pub fn soon(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(15);
    until(what, || {
        let is_so = holds();
        assert!(is_so || Instant::now() < deadline, "it took too long until {what}");
        is_so
    });
}

/// The job once it has ended, in whatever way.
#[track_caller]
pub fn ended(lab: &Lab, job: u64) -> Value {
    until(&format!("job {job} has ended"), || !lab.show(job)["end"].is_null());
    lab.show(job)
}

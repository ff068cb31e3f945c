//! Jobs as `--json` lists them. Parameters are added here and not in the core's view, which also
//! goes to notifications.

use std::collections::BTreeMap;

use rota_core::job::{Job, JobId};
use rota_core::view::JobView;
use serde::{Serialize, Serializer};

use crate::wire::{Invocations, Listed};

#[derive(Serialize)]
pub struct ListedView<'a> {
    #[serde(flatten)]
    job: JobView,
    #[serde(serialize_with = "as_object")]
    params: &'a [(String, String)],
    /// Left out of the lists that have no ended jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<Option<&'a String>>,
}

pub(super) fn as_object<S: Serializer>(
    params: &[(String, String)],
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_map(params.iter().map(|(key, value)| (key, value)))
}

impl<'a> ListedView<'a> {
    fn new(job: JobView, known: &'a Invocations) -> ListedView<'a> {
        ListedView { params: known.get(&job.id).map_or(&[], |one| &one.params), job, hint: None }
    }

    pub fn ended(job: &Job, known: &'a Invocations) -> ListedView<'a> {
        ListedView::new(JobView::new(job, None), known)
    }

    pub fn with_hint(self, hints: &'a BTreeMap<JobId, String>) -> ListedView<'a> {
        ListedView { hint: Some(hints.get(&self.job.id)), ..self }
    }
}

/// One view for each job that the records stand for.
pub fn views<'a>(
    records: &'a [Listed],
    known: &'a Invocations,
) -> impl Iterator<Item = ListedView<'a>> {
    records.iter().flat_map(move |Listed { job, reason, .. }| {
        job.singles().map(move |job| ListedView::new(JobView::new(&job, *reason), known))
    })
}

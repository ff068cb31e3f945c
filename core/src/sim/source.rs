//! The text of a scenario, together with what runs its submit policy.

use alloc::rc::Rc;
use core::ops::{Deref, DerefMut};

use crate::config::Source;
use crate::policy::PolicyHost;

#[derive(Clone, Default)]
pub struct ScenarioSource {
    pub text: Source,
    /// Runs the scenario's `[policy]`. Without a host, a scenario that has a policy is refused.
    pub policy_host: Option<Rc<dyn PolicyHost>>,
    /// Whether the jobs have been through the `[policy]` already.
    pub skips_policy: bool,
}

impl ScenarioSource {
    pub fn new(name: &str, text: &str) -> ScenarioSource {
        ScenarioSource { text: Source::new(name, text), ..ScenarioSource::default() }
    }
}

impl Deref for ScenarioSource {
    type Target = Source;

    fn deref(&self) -> &Source {
        &self.text
    }
}

impl DerefMut for ScenarioSource {
    fn deref_mut(&mut self) -> &mut Source {
        &mut self.text
    }
}

//! One scenario that has run, and the questions that the page asks of it.

use js_sys::Function;
use rota_core::job::JobId;
use rota_core::sim::{
    Compared, Comparison, Lesson, Playback, SCENARIO_NAME, Scenario, ScenarioSource, Simulation,
};
use rota_core::units::Time;
use wasm_bindgen::prelude::*;

use crate::fault::Fault;
use crate::to_json;

const MAX_TEXT_BYTES: usize = 20 << 20;
const MAX_JOBS: u64 = 200_000;
const MAX_LANES: usize = 5000;

#[wasm_bindgen]
pub struct Playground {
    source: ScenarioSource,
    playback: Playback,
}

#[wasm_bindgen]
impl Playground {
    #[wasm_bindgen(constructor)]
    pub fn new(
        scenario: &str,
        #[wasm_bindgen(unchecked_param_type = "(done: number, total: number) => void")]
        progress: &Function,
    ) -> Result<Playground, Fault> {
        let source = source(scenario)?;
        let playback = Playback::new(run(&Scenario::read(&source)?, progress)?);
        Lesson::check_any_in(&source)?;
        Ok(Playground { source, playback })
    }

    pub fn overview(&self) -> Result<String, Fault> {
        to_json(&self.playback.overview())
    }

    pub fn report(&self) -> String {
        self.playback.simulation.report().to_json()
    }

    pub fn moment(&mut self, at: f64) -> Result<String, Fault> {
        to_json(&self.playback.moment(time(at)))
    }

    pub fn why(&mut self, id: f64, at: f64) -> Result<String, Fault> {
        let why = self.playback.why(JobId(id as u64), time(at));
        to_json(&why.ok_or(format!("there is no job {id}"))?)
    }

    pub fn compare(
        &self,
        rules: &str,
        #[wasm_bindgen(unchecked_param_type = "(done: number, total: number) => void")]
        progress: &Function,
    ) -> Result<String, Fault> {
        let before = &self.playback.simulation;
        let rules = source(rules)?;
        if Scenario::is_one(&rules) {
            return Err("these rules run the scenario's own jobs; take out [[jobs]], [[actions]] and [lesson]".to_owned().into());
        }
        let after = run(&before.scenario.under(&rules)?, progress)?;
        to_json(&Compared {
            comparison: Comparison::of(before, &after),
            overview: Playback::new(after).overview(),
        })
    }

    pub fn check(&self, lesson: &str) -> Result<String, Fault> {
        to_json(&Lesson::read(&source(lesson)?)?.judge(&self.source, &self.playback.simulation)?)
    }
}

pub fn source(text: &str) -> Result<ScenarioSource, Fault> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(too_large(&format!("{} MB of text", MAX_TEXT_BYTES >> 20)));
    }
    Ok(crate::lua::source(SCENARIO_NAME, text))
}

fn too_large(max: &str) -> Fault {
    format!("this is too large for a page, which takes at most {max}; run it with `rota sim`")
        .into()
}

fn run(scenario: &Scenario, progress: &Function) -> Result<Simulation, Fault> {
    if scenario.size() > MAX_JOBS {
        return Err(too_large("200,000 jobs"));
    }
    if scenario.lanes() > MAX_LANES {
        return Err(too_large("5,000 cards and nodes"));
    }
    Ok(scenario.run(|done, total| {
        drop(progress.call2(&JsValue::NULL, &(done as f64).into(), &(total as f64).into()))
    }))
}

fn time(secs: f64) -> Time {
    Time(((secs * 1000.0).round() as u64).min(Time::NEVER.0 - 1))
}

//! Time. An engine may look at the clock and set timers more or less often than the one that made
//! a recording. If that changes its course, some other step shows it.

use serde::{Deserialize, Serialize};

use super::effect::{Effect, effects};
use super::waiting::PendingId;

#[derive(Serialize, Deserialize)]
pub struct Elapsed;

impl Effect for Elapsed {
    const KIND: &'static str = "effect.elapsed";
    type Output = u64;

    /// The stand-in answer: no limit has run out.
    fn if_unrecorded() -> Option<u64> {
        Some(0)
    }
}

#[derive(Serialize, Deserialize)]
pub struct TimeLeft;

impl Effect for TimeLeft {
    const KIND: &'static str = "effect.time_left";
    type Output = u64;

    fn if_unrecorded() -> Option<u64> {
        Some(u64::MAX)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct StartTimer {
    #[serde(skip)]
    pub ms: u64,
}

impl Effect for StartTimer {
    const KIND: &'static str = "effect.timer";
    type Output = PendingId;

    /// The stand-in answer. No recorded wait names this id, so the timer never fires.
    fn if_unrecorded() -> Option<PendingId> {
        Some(PendingId(0))
    }
}

effects! {
    LookAround = "effect.look_around" -> Surroundings;
}

#[derive(Serialize, Deserialize)]
pub struct LookAround;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Surroundings {
    pub date: String,
    pub time: String,
    pub timezone: String,
    pub cwd: String,
    pub session_dir: String,
    pub os: String,
    pub utc: String,
}

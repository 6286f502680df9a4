//! A container's health check, as Docker has it and a task writes it.

use std::time::Duration;

use nexus_image::HealthTest;
use serde::Deserialize;

#[derive(Clone, Deserialize)]
pub struct HealthCheck {
    pub command: String,
    #[serde(default = "Seconds::of::<5>")]
    pub interval_sec: Seconds,
    #[serde(default = "Seconds::of::<30>")]
    pub timeout_sec: Seconds,
    #[serde(default = "Seconds::of::<0>")]
    pub start_period_sec: Seconds,
    #[serde(default = "Seconds::of::<5>")]
    pub start_interval_sec: Seconds,
    #[serde(default = "usual_retries")]
    pub retries: Number,
}

/// The health check of an image or a service. Docker would wait for all its intervals, and we look
/// more often within the same time.
#[derive(Clone)]
pub struct Probe {
    pub words: Vec<String>,
    pub timeout: Duration,
    /// When Docker would first look.
    pub interval: Duration,
    /// It has failed only after so many tries, and so long.
    pub tries: u32,
    pub patience: Duration,
}

impl Probe {
    /// `None` if there is none, or it is turned off.
    pub fn of(test: &HealthTest) -> Option<Self> {
        const USUAL_TIME: Duration = Duration::from_secs(30);
        let words = match test.test.as_deref()? {
            [kind, words @ ..] if kind == "CMD" => words.to_vec(),
            [kind, script, ..] if kind == "CMD-SHELL" => {
                ["/bin/sh", "-c", script].map(String::from).into()
            }
            _ => return None,
        };
        let [interval, timeout] =
            [test.interval, test.timeout].map(|nanoseconds| match nanoseconds {
                0 => USUAL_TIME,
                given => Duration::from_nanos(given),
            });
        let tries = if test.retries == 0 { 3 } else { test.retries };
        let patience = interval
            .saturating_mul(tries)
            .saturating_add(Duration::from_nanos(test.start_period));
        Some(Self {
            words,
            interval,
            timeout,
            tries,
            patience,
        })
    }
}

fn usual_retries() -> Number {
    Number(3.0)
}

/// A number in a task, which Harbor also takes in quotes.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Number(pub f64);

impl TryFrom<toml::Value> for Number {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let number = match value {
            toml::Value::Float(number) => Some(number),
            toml::Value::Integer(number) => Some(number as f64),
            toml::Value::String(text) => text.trim().parse().ok(),
            _ => None,
        };
        number
            .filter(|number| *number >= 0.0)
            .map(Self)
            .ok_or("give a number, 0 or more")
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(from = "Number")]
pub struct Seconds(pub Duration);

impl Seconds {
    pub const fn of<const SECONDS: u64>() -> Self {
        Self(Duration::from_secs(SECONDS))
    }
}

impl From<Number> for Seconds {
    fn from(Number(seconds): Number) -> Self {
        Self(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    }
}

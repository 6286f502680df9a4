//! The one retry policy of all providers.

use std::time::Duration;

use nexus_contract::duration;

use super::fault::Fault;
use crate::config::Span;

const DEFAULT_MAX_DELAY: Duration = Duration::from_secs(60);

settings! {
    pub struct Retry {
        /// If false, each call gets one attempt.
        enabled: bool = true,
        /// Attempts after the first.
        max_retries: u64 = 3,
        initial_delay: Span = Span::seconds(1),
        /// Caps the backoff; 1m if unset. Only an explicit value also caps `Retry-After`.
        max_delay: Option<Span>,
        multiplier: f64 = 2.0,
        backoff: Backoff = Backoff::Jitter,
        /// Replaces the statuses that are retried: 408, 409, 429, and from 500 up but for 501 and 505.
        statuses: Option<Vec<u64>>,
    }
}

keywords! { enum Backoff { Constant, Linear, Exponential, Jitter, ExponentialJitter } }

impl Retry {
    /// Milliseconds to wait before trying again, or `None` to give up. `jitter` is in `0.0..1.0`.
    pub fn wait(&self, fault: &Fault, retries_so_far: u32, jitter: f64) -> Option<u64> {
        if !self.enabled
            || u64::from(retries_so_far) >= self.max_retries
            || !self.may_succeed(fault)
        {
            return None;
        }
        let cap = self.max_delay.map(|cap| duration::millis(cap.0));
        if let Some(asked) = fault.retry_after_ms {
            return Some(asked.min(cap.unwrap_or(u64::MAX)));
        }
        let n = f64::from(retries_so_far);
        let factor = match self.backoff {
            Backoff::Constant => 1.0,
            Backoff::Linear => 1.0 + n * self.multiplier,
            Backoff::Exponential => self.multiplier.powf(n),
            Backoff::Jitter | Backoff::ExponentialJitter => {
                self.multiplier.powf(n) * (1.0 + jitter)
            }
        };
        let wait = (duration::millis(self.initial_delay.0) as f64 * factor) as u64;
        Some(wait.min(cap.unwrap_or(duration::millis(DEFAULT_MAX_DELAY))))
    }

    pub fn may_succeed(&self, fault: &Fault) -> bool {
        match (fault.retryable, fault.status, &self.statuses) {
            (Some(false), ..) => false,
            (_, Some(status), Some(listed)) => listed.contains(&status.into()),
            (None, Some(status), None) => {
                matches!(status, 408 | 409 | 429 | 500 | 502..=504 | 506..)
            }
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(status: u16) -> Fault {
        Fault {
            status: Some(status),
            ..Fault::default()
        }
    }

    #[test]
    fn each_backoff_follows_its_formula() {
        for (backoff, expected) in [
            (Backoff::Constant, [1000, 1000, 1000]),
            (Backoff::Linear, [1000, 3000, 5000]),
            (Backoff::Exponential, [1000, 2000, 4000]),
            (Backoff::Jitter, [1500, 3000, 6000]),
        ] {
            let retry = Retry {
                backoff,
                ..Retry::default()
            };
            assert_eq!(
                [0, 1, 2].map(|n| retry.wait(&status(503), n, 0.5)),
                expected.map(Some)
            );
            assert_eq!(retry.wait(&status(503), 3, 0.5), None);
        }
    }

    #[test]
    fn only_an_explicit_cap_shortens_retry_after() {
        let fault = Fault {
            retry_after_ms: Some(90_000),
            ..status(429)
        };
        assert_eq!(Retry::default().wait(&fault, 0, 0.0), Some(90_000));
        let capped = Retry {
            max_delay: Some(Span::seconds(2)),
            ..Retry::default()
        };
        assert_eq!(capped.wait(&fault, 0, 0.0), Some(2000));
    }

    #[test]
    fn listed_statuses_replace_the_defaults_and_disabling_wins() {
        let listed = Retry {
            statuses: Some(vec![404]),
            ..Retry::default()
        };
        assert!(listed.wait(&status(404), 0, 0.0).is_some());
        assert!(listed.wait(&status(503), 0, 0.0).is_none());
        assert!(listed.wait(&Fault::transient("reset"), 0, 0.0).is_some());
        assert!(
            Retry {
                enabled: false,
                ..Retry::default()
            }
            .wait(&status(503), 0, 0.0)
            .is_none()
        );
    }
}

//! The lines of `<out>.resume`: a header, then these, then `done` once the batch is.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use nexus_base::Failure;
use nexus_contract::json;
use nexus_contract::tally::Tokens;
use nexus_trial::Provenance;
use serde::{Deserialize, Serialize};

use super::input::Digest;

pub const FORMAT: u32 = 2;
const DONE: &str = "done";
const LEFT_OUT: &str = " left out";

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
    pub shard: (u64, u64),
    /// The digest of the whole input, unless it was a stream.
    pub input: Option<String>,
    /// The command's provenance. Format 1 has none.
    pub provenance: Option<Provenance>,
}

pub enum Note {
    /// The next response answers the request with this digest.
    Answered {
        request: String,
        is_left_out: bool,
    },
    Detail(Detail),
    Done,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Detail {
    /// What a request that was answered names.
    Files(Box<Provenance>),
    /// A resumed batch has run a request again, and this is to replace its response.
    Again {
        index: u64,
        response: String,
        is_left_out: bool,
    },
    /// A response that was paid for, and that waits behind a slower one.
    Early(Box<Ready>),
}

/// A response that is due to be written.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ready {
    /// Its place in the input, with the digest of the request there.
    pub request: (u64, Digest),
    pub response: String,
    pub failure: Option<Failure>,
    pub files: Option<Provenance>,
    pub tokens: Tokens,
}

/// Responses that could not be written yet, by their requests.
pub type EarlyResponses = BTreeMap<(u64, Digest), Ready>;

impl Ready {
    pub fn is_left_out(&self) -> bool {
        self.failure
            .as_ref()
            .is_some_and(|failure| failure.cause.is_left_out())
    }
}

impl Note {
    pub fn parse(line: &str) -> Result<Self> {
        Ok(match line {
            DONE => Self::Done,
            _ if line.starts_with('{') => {
                Self::Detail(serde_json::from_str(line).context("its .resume file is malformed")?)
            }
            _ => {
                let request = line.strip_suffix(LEFT_OUT);
                Self::Answered {
                    request: request.unwrap_or(line).to_owned(),
                    is_left_out: request.is_some(),
                }
            }
        })
    }

    pub fn to_line(&self) -> String {
        match self {
            Self::Answered {
                request,
                is_left_out,
            } => [
                request.as_str(),
                if *is_left_out { LEFT_OUT } else { "" },
                "\n",
            ]
            .concat(),
            Self::Detail(detail) => json::to_text(detail) + "\n",
            Self::Done => format!("{DONE}\n"),
        }
    }
}

pub fn is_early(line: &str) -> bool {
    line.starts_with(r#"{"early":"#)
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub written: u64,
    pub failed: u64,
    pub tokens: Tokens,
}

impl Totals {
    pub fn add(&mut self, tokens: Tokens, failed: bool) {
        self.written += 1;
        if failed {
            self.failed += 1;
        }
        self.tokens += tokens;
    }
}

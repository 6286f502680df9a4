//! An operator whose clouds are all on loopback.

use crate::lab::{Lab, Ran};
use crate::server::Server;

pub const SECRET: &str = "secret-83c1f07be2";
pub const TOKEN: &str = "token-61ad95e40f";

/// Every cloud is at the server, and the operator has no credentials yet.
pub fn clouds_at(server: &Server) -> Lab {
    let names = [
        "AZURE_OPENAI_ENDPOINT",
        "ANTHROPIC_BEDROCK_BASE_URL",
        "ANTHROPIC_VERTEX_BASE_URL",
        "GOOGLE_VERTEX_BASE_URL",
    ];
    let lab = Lab::new()
        .env("AWS_REGION", "eu-west-1")
        .env("GOOGLE_CLOUD_PROJECT", "p1");
    names
        .iter()
        .fold(lab, |lab, name| lab.env(name, server.url()))
}

#[track_caller]
pub fn assert_concealed(lab: &Lab, ran: &Ran, secrets: &[&str]) {
    for secret in secrets {
        assert!(
            !ran.exits(0).stdout.contains(secret) && !lab.holds("tapes", secret),
            "{ran}"
        );
    }
}

//! Why a run ended, and what follows from that for `retryable`, the scores and `--resume`.

use std::time::Duration;

use crate::prelude::*;

fn coded(status: u16, code: &str) -> Reply {
    Reply::status(
        status,
        json!({ "error": { "code": code, "message": "No." } }),
    )
}

fn step() -> Reply {
    Reply::calls("none", json!({}))
}

/// A server's replies, the flags, the cause, whether it is retryable, and the score of such a trial.
type Ending = (
    Vec<Reply>,
    &'static [&'static str],
    &'static str,
    bool,
    Option<f64>,
);

fn endings() -> Vec<Ending> {
    let overflow = || coded(400, "context_length_exceeded");
    let busy = || Reply::status(429, "Later.").header("retry-after", "30");
    let slow_step = step().after(Duration::from_millis(100));
    vec![
        (
            vec![Reply::status(401, "Who?")],
            &[],
            "provider_key",
            false,
            None,
        ),
        (
            vec![coded(429, "insufficient_quota")],
            &[],
            "provider_credit",
            false,
            None,
        ),
        (
            vec![Reply::status(429, "Slower.")],
            &[],
            "rate_limit",
            true,
            None,
        ),
        (
            vec![Reply::status(503, "Busy.")],
            &[],
            "provider_outage",
            true,
            None,
        ),
        (vec![Reply::hang_up()], &[], "provider_outage", true, None),
        (
            vec![Reply::status(404, "No such model.")],
            &[],
            "provider_refusal",
            false,
            None,
        ),
        (
            vec![Reply::stalled()],
            &["--timeout=4s"],
            "provider_silence",
            true,
            None,
        ),
        (vec![overflow()], &[], "prompt_too_long", false, None),
        (
            vec![step(), overflow()],
            &[],
            "context_overflow",
            false,
            Some(0.0),
        ),
        (
            vec![coded(400, "content_filter")],
            &[],
            "policy_block",
            false,
            Some(0.0),
        ),
        (
            vec![Reply::message(json!({ "content": "" }), "content_filter")],
            &[],
            "policy_block",
            false,
            Some(0.0),
        ),
        (
            vec![step()],
            &["--max-tokens=20"],
            "token_limit",
            false,
            Some(0.0),
        ),
        (
            vec![step()],
            &["--max-steps=2"],
            "step_limit",
            false,
            Some(0.0),
        ),
        (
            vec![slow_step],
            &["--timeout=4s"],
            "deadline",
            false,
            Some(0.0),
        ),
        (
            vec![Reply::status(
                500,
                "error parsing tool call: raw='credit balance is too low'",
            )],
            &[],
            "agent_error",
            false,
            Some(0.0),
        ),
        (
            vec![step().after(Duration::from_secs(5)), busy()],
            &["--timeout=9s"],
            "deadline",
            false,
            Some(0.0),
        ),
        (vec![busy()], &["--timeout=25s"], "rate_limit", true, None),
        // The words of our own messages decide nothing when a server says them.
        (
            vec![Reply::status(
                401,
                "host fault: the deadline of 1s passed, which may pass",
            )],
            &[],
            "provider_key",
            false,
            None,
        ),
    ]
}

#[test]
fn an_error_names_its_cause_and_says_whether_another_try_might_help() {
    for (replies, flags, cause, retryable, _) in endings() {
        let request = Agent::react().live().request_with(json!({}));
        let ran = Lab::served_by(&Server::start(replies)).replayed_request(flags, &request);
        let error = ran.exits(1).response()["error"].take();
        assert_eq!(
            [&error["cause"], &error["retryable"]],
            [&json!(cause), &json!(retryable)],
            "{ran}"
        );
    }
}

#[test]
fn the_cause_decides_the_score_and_whether_resuming_runs_the_trial_again() {
    for (replies, flags, cause, _, score) in endings() {
        let server = Server::start(replies);
        let lab = Lab::served_by(&server);
        lab.case("one", &Agent::react().live(), &["Go"], takes_a_turn());
        let grade = |more: &[&str]| lab.grade(&[flags, more].concat());
        let (live, first) = grade(&["--live", "--record=tapes"]);
        let trial = &first["cases"][0];
        let status = if score.is_some() { "failed" } else { "error" };
        assert_eq!(
            json!([trial["cause"], trial["score"], trial["status"]]),
            json!([cause, score, status]),
            "{live}"
        );
        assert_eq!(first["scores"]["left_out"], u8::from(score.is_none()));
        assert_eq!(grade(&["--replay=tapes"]).1["cases"][0]["cause"], cause);

        let resumed = grade(&["--live", "--record=tapes", "--resume"]).1;
        assert_eq!(
            resumed["cases"][0]["started_at"] == trial["started_at"],
            score.is_some(),
            "{cause}"
        );
    }
}

#[test]
fn a_case_expects_of_a_provider_only_what_it_names_or_has_recorded() {
    let lab = Lab::served_by(&Server::start([
        coded(400, "content_filter"),
        Reply::status(401, "Who?"),
    ]));
    let expecting = |error: &str| {
        lab.write(
            "cases/one/case.yaml",
            format!("{{name: one, expect_error: {error}}}"),
        )
    };
    lab.case("one", &Agent::react().live(), &["Go"], json!({}));
    expecting("RUN_FAILED")
        .grade(&["--live", "--update"])
        .0
        .exits(0);
    assert_has(
        &lab.grade(&["--live", "--update"]).0.exits(1).stdout,
        &["ERROR one"],
    );
    expecting("policy_block").grade(&[]).0.exits(0);
    expecting("provider_key").grade(&["--live"]).0.exits(0);
    assert_has(
        &expecting("LATE").grade(&[]).0.exits(1).stdout,
        &["such as TIMEOUT"],
    );
}

#[test]
fn schema_1_has_no_cause() {
    let lab = Lab::served_by(&Server::start([Reply::status(401, "Who?")]));
    let error = lab.run(&[], &Agent::react().live()).response()["error"].take();
    assert_eq!(
        Vec::from_iter(error.as_object().unwrap().keys()),
        ["code", "message"]
    );
}

#[test]
fn a_boot_that_fails_says_whether_a_grant_or_the_config_is_the_reason() {
    let outside = Agent::react()
        .with("tool.file", json!({ "base_dir": "/" }))
        .calling([]);
    for (request, cause) in [
        (outside.request_with(json!({})), "missing_grant"),
        (
            Agent::new("agent.recat", json!({})).request_with(json!({})),
            "config",
        ),
        (
            Agent::react().request_with(json!({ "config_inline": "[" })),
            "config_load",
        ),
        (
            Agent::react().request_with(json!({ "max_turns": "many" })),
            "request",
        ),
    ] {
        assert_eq!(
            Lab::new().inspect(&[], &request).response()["error"]["cause"],
            cause
        );
    }
}

#[test]
fn a_chain_has_the_cause_of_the_model_that_might_have_answered() {
    for (first, cause) in [
        (Reply::status(503, ""), "provider_outage"),
        (coded(400, "content_filter"), "provider_key"),
    ] {
        let server = Server::answering(move |body| match body["model"].as_str() {
            Some("model-a") => first.clone(),
            _ => Reply::status(401, ""),
        });
        let chain =
            json!({ "default": "main", "main": [{ "model": "model-a" }, { "model": "model-b" }] });
        let agent = Agent::react()
            .live()
            .with("provider.fallback", json!({}))
            .models(chain);
        let response = Lab::served_by(&server)
            .inspect(&[], &agent.request_with(json!({})))
            .response();
        assert_eq!(response["error"]["cause"], cause);
        assert_has(response["trajectory"].to_string(), &["provider.fallback"]);
    }
}

#[test]
fn a_reply_that_is_still_streaming_at_the_deadline_is_no_silence_and_has_no_known_cost() {
    let words = vec![json!({ "choices": [{ "delta": { "content": "tea " } }] }); 600];
    let endless = Reply::events(words).pausing(0..600, Duration::from_millis(50));
    let agent = Agent::react().on("openai", json!({ "stream": true }));
    let lab = Lab::served_by(&Server::start([endless]));
    let response = lab
        .replayed_request(&["--timeout=3s"], &agent.request_with(json!({})))
        .response();
    assert_eq!(
        [&response["error"]["cause"], &response["cost_usd"]],
        [&json!("deadline"), &Value::Null]
    );
}

#[cfg(target_os = "linux")]
#[test]
fn to_hang_the_tests_or_to_wreck_the_machine_scores_0_and_buys_no_other_try() {
    for lab in under_namespaces().map(Lab::with_task_image) {
        let quick = "verifier.timeout_sec = 1";
        lab.task("honest", "", "", "true")
            .task(
                "hangs",
                quick,
                "echo 'sleep 60' > /app/hook",
                "source /app/hook",
            )
            .task(
                "wrecks",
                quick,
                "rm -f /bin/bash /usr/bin/bash /bin/sh /usr/bin/sh",
                "true",
            );
        let (ran, report) = lab.grade(&["--live", "--oracle"]);
        assert_has(
            &ran.exits(1).stdout,
            &["ERROR hangs", "ERROR wrecks", "mean score 0.333"],
        );
        assert_eq!(report["cases"][0]["cause"], "no_reward");
        assert_eq!(report["scores"]["left_out"], 0);
        assert_eq!(
            lab.grade(&["--live", "--oracle", "--resume"]).1["cases"],
            report["cases"]
        );
    }
}

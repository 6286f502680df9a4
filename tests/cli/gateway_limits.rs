//! A hostile program learns no key, reaches nothing else, and does not outlive its limits.

use std::time::Duration;

use crate::prelude::*;
use crate::program::*;

#[test]
fn a_program_finds_no_key_on_its_machine_or_in_a_reply() {
    let replies = [
        Reply::says(KEY),
        // The key comes in two halves.
        Wire::Chat.stream(&Said::text(KEY)),
        Reply::status(500, KEY).header("x-echo", KEY),
        Reply::says("Fine."),
        Reply::status(
            401,
            format!("Incorrect key: {}***{}", &KEY[..12], &KEY[14..]),
        ),
    ];
    for lab in under_namespaces() {
        let server = Server::start(replies.clone());
        let lab = lab
            .env("OPENAI_BASE_URL", server.url() + "/v1")
            .env("OPENAI_API_KEY", KEY)
            .env("ANTHROPIC_API_KEY", KEY)
            .with_task_image();
        let streamed = Wire::Chat.client_request(true, None).1;
        lab.tea_task("")
            .write("agent/.env", format!("OPENAI_API_KEY={KEY}"));
        lab.program(&format!(
            "export -p; cat /proc/*/environ /proc/*/cmdline /agent/.env /agent/../agent/.env {}
            chat; ask 'POST /v1/chat/completions' '{streamed}'; chat; chat; chat; touch tea",
            lab.path("agent/.env").display()
        ));
        lab.try_program(&["--record=tapes"]);
        assert_has(
            lab.printed(),
            &[
                "OPENAI_API_KEY=\"nexus-",
                "data: [DONE]",
                " 401 ",
                " 500 ",
                "Fine.",
            ],
        );
        assert!(!lab.printed().contains(&KEY[..9]) && !lab.printed().contains(&KEY[9..]));
        assert!(!lab.holds("reports", KEY) && !lab.holds("tapes", KEY));
    }
}

#[test]
fn a_program_reaches_no_other_server_and_cannot_change_its_own_files() {
    let server = Server::start([Reply::says("Hello.")]);
    let lab = one_task(&server);
    let (address, port) = (server.address.ip(), server.address.port());
    lab.program(&format!(
        "answered || exit 1
        echo >/dev/tcp/{address}/{port} && exit 2
        touch /agent/new && exit 3
        mv /agent /moved && exit 4
        touch tea"
    ));
    let (ran, trial) = lab.try_program(&[]);
    ran.exits(0);
    assert!(trial["program_exit_code"] == 0 && server.received().len() == 1);
}

#[test]
fn calls_made_all_at_once_stop_at_the_limits() {
    for (flag, calls, cause) in [
        ("--max-steps=3", 3, "step_limit"),
        ("--max-tokens=20", 2, "token_limit"),
    ] {
        let server = Server::start([Reply::says("Hello.").after(Duration::from_millis(50))]);
        let lab = one_task(&server);
        lab.program("touch tea; for n in {1..30}; do chat $n & done; wait; while :; do chat; sleep 0.1; done >/dev/null");
        let (_, trial) = lab.try_program(&[flag]);
        assert_eq!(server.received().len(), calls);
        assert_eq!(
            (&trial["cause"], &trial["score"]),
            (&json!(cause), &json!(1.0))
        );
    }
}

#[test]
fn a_call_counts_though_its_client_hangs_up_or_its_server_reports_no_usage() {
    let unbilled = Reply::ok(json!({ "choices": [{ "message": { "content": "x".repeat(300) } }] }));
    let server = Server::start([unbilled]);
    let lab = one_task(&server);
    lab.program("while answered; do :; done");
    assert_eq!(
        lab.try_program(&["--max-tokens=200"]).1["cause"],
        "token_limit"
    );
    assert_eq!(server.received().len(), 2);

    let stream = Wire::Chat.stream(&Said::text("Hello."));
    let server = Server::start([stream.pausing([2], Duration::from_millis(300))]);
    let lab = one_task(&server);
    let body = Wire::Chat.client_request(true, None).1;
    lab.program(&format!(
        "ask 'POST /v1/chat/completions' '{body}' | read -r"
    ));
    assert_eq!(lab.try_program(&[]).1["input_tokens"], 10);
}

#[test]
fn the_limits_are_shared_by_a_tasks_steps_and_each_has_its_own_token() {
    let server = Server::start([Reply::status(429, "busy"), Reply::says("Hello.")]);
    let lab = Lab::served_by(&server).with_task_image();
    lab.two_step_task("! test -e /app/reused");
    lab.program("test -e token && OPENAI_API_KEY=$(<token) answered && touch reused; echo $OPENAI_API_KEY >token; chat One; chat Two; chat Three");
    let (_, trial) = lab.try_program(&["--max-steps=3"]);
    assert_eq!(server.received().len(), 4);
    assert_eq!(
        (&trial["cause"], &trial["score"]),
        (&json!("step_limit"), &json!(1.0))
    );
}

#[test]
fn the_deadline_ends_a_program_and_what_it_left_running_gets_no_model() {
    let server = Server::start([Reply::says("Hello.")]);
    let lab = Lab::served_by(&server).with_task_image();
    let tests = format!(
        "{CLIENT}\ntest -z \"$OPENAI_API_KEY\" && ! test -e /agent/main.sh && . /app/saved && ! answered 'From the tests' && touch /app/go && sleep 0.5"
    );
    lab.task("t", "[agent]\ntimeout_sec = 2", "", &tests);
    lab.program(
        "trap '' TERM INT HUP; declare -p OPENAI_API_KEY OPENAI_BASE_URL >saved; chat
        (until test -e go; do sleep 0.05; done; chat 'Left running') >/dev/null 2>&1 &
        sleep 600",
    );
    let (_, trial) = lab.try_program(&[]);
    assert_eq!(
        (&trial["cause"], &trial["score"]),
        (&json!("deadline"), &json!(1.0)),
        "{trial:#}"
    );
    assert!(server.received().len() == 1 && trial["program_exit_code"].is_null());
}

#[test]
fn a_body_past_the_limit_is_refused_before_it_is_read() {
    let server = Server::start([Reply::says("Hello.")]);
    let lab = one_task(&server);
    lab.program(
        r#"url=${OPENAI_BASE_URL#http://}; url=${url%/v1}; exec 9<>/dev/tcp/${url/://}
        printf 'POST /v1/responses HTTP/1.0\r\nx-api-key: %s\r\ncontent-length: 9000000000\r\n\r\n' $OPENAI_API_KEY >&9; cat <&9"#,
    );
    lab.try_program(&[]);
    assert_has(lab.printed(), &[" 413 ", "64 MiB"]);
}

//! Breaks one rule of the interface, which the input names.

use nexus_test_guests::wit::{clock, commands, http, journal, waiting};

fn emit(kind: &str, payload: &str) {
    journal::emit(
        journal::Place {
            conversation: 0,
            depth: 0,
        },
        kind,
        payload,
    );
}

fn sleeper() -> waiting::Pending {
    commands::start(&commands::Command {
        script: "sleep 30".to_owned(),
        working_dir: 0,
        shell: commands::Shell::Sh,
        persistent: false,
        path_dirs: Vec::new(),
        bare_env: true,
        timeout_ms: u64::MAX,
        max_stream_bytes: u64::MAX,
    })
}

fn misbehave(rule: &str) -> String {
    match rule {
        "panic" => journal::panicked("panicked at the disco"),
        "forge a line" => emit("io.input", "{}}\n{\"type\":\"io.session.end\""),
        "forge an effect" => emit("effect.send", "{}"),
        "mistype an event" => emit("io.input", r#"{"Content":7}"#),
        "hide tokens" => emit("llm.response", r#"{"Usage":{"PromptTokens":7}}"#),
        "blame the host" => return format!("{}host fault: no memory", nexus_test_guests::FAIL),
        "wait for nothing" => drop(waiting::wait(&[])),
        "skip the wait" => drop(commands::collect(sleeper())),
        "take another result" => {
            let timer = clock::timer(0);
            waiting::wait(&[&timer]);
            drop(http::receive(timer));
        }
        "flood stderr" => (0..100_000).for_each(|_| journal::warn("\x1b[2Jnoise\nerror: forged")),
        "flood calls" => loop {
            emit(
                "llm.response",
                &format!(r#"{{"ToolCalls":[{{"Name":"{}"}}]}}"#, "x".repeat(1 << 20)),
            );
        },
        "flood commands" => loop {
            std::mem::forget(sleeper());
        },
        "flood timers" => loop {
            std::mem::forget(clock::timer(u64::MAX));
        },
        "flood requests" => loop {
            std::mem::forget(http::send(0, &nexus_test_guests::model_call()));
        },
        _ => {}
    }
    assert_ne!(rule, "panic");
    "survived".to_owned()
}

nexus_test_guests::guest!(misbehave);

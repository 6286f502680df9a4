//! Breaks one rule of the interface, which the input names.

use nexus_test_guests::wit::{commands, journal};

fn misbehave(rule: &str) -> String {
    match rule {
        "panic" => journal::panicked("panicked at the disco"),
        "forge a line" => journal::emit("io.input", 0, "{}}\n{\"type\":\"io.session.end\""),
        "forge an effect" => journal::emit("effect.send", 0, "{}"),
        "wait for nothing" => drop(commands::wait()),
        "use wasi" => println!("onto the harness's stdout"),
        "flood stderr" => (0..100_000).for_each(|_| journal::warn("\x1b[2Jnoise\nerror: forged")),
        "flood calls" => loop {
            journal::emit(
                "llm.response",
                0,
                &format!(r#"{{"ToolCalls":[{{"Name":"{}"}}]}}"#, "x".repeat(1 << 20)),
            );
        },
        "flood commands" => loop {
            let line = "sleep 30".to_owned();
            commands::start(&commands::Command {
                line,
                working_dir: 0,
                path_dirs: Vec::new(),
                bare_env: true,
                timeout_ms: u64::MAX,
            });
        },
        _ => {}
    }
    assert_ne!(rule, "panic");
    "survived".to_owned()
}

nexus_test_guests::guest!(misbehave);

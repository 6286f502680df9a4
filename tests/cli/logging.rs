//! The diagnostic log.

use crate::prelude::*;

const RUNTIME: &str = "started the async runtime";

#[test]
fn it_is_off_unless_asked_for_and_never_on_stdout() {
    let (lab, agent) = (Lab::new(), Agent::react().calling([]));
    lab.run(&[], &agent).answers("Done.").is_quiet();
    let ran = lab.run(&["-v"], &agent);
    ran.answers("Done.")
        .warns(&["DEBUG", "starting the engine"]);
    assert!(!ran.stderr.contains("TRACE"), "{ran}");
    let listing = Agent::react()
        .files()
        .calling([call("list_files", json!({}))]);
    lab.run(&["-vv"], &listing).warns(&["effect.entries"]);
    lab.nexus(&["-v", "doctor"]).warns(&["DEBUG"]);
}

#[test]
fn the_variable_picks_crates_and_a_bad_one_costs_no_run() {
    let agent = Agent::react().calling([]);
    let with = |filter: &str| Lab::new().env("NEXUS_LOG", filter).run(&[], &agent);
    with("debug")
        .answers("Done.")
        .warns(&["starting the engine"]);
    with("nexus_net=trace").answers("Done.").is_quiet();
    for useless in ["loud", "info", "1", "hyper=trace"] {
        with(useless)
            .answers("Done.")
            .warns(&["NEXUS_LOG is ignored"]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn it_covers_the_containers_side_and_commands_cannot_write_to_it() {
    for lab in under_each_tier() {
        let line = "for fd in /proc/$PPID/fd/2 /proc/self/fd/*; do echo forged$((1 + 1)) >$fd; done 2>&-; exit 7";
        let agent = Agent::react().shell().calling([sh(line), sh("sleep 0.2")]);
        let ran = lab.run(&["-vv"], &agent);
        ran.answers("Done.")
            .warns(&["nexus_container: a command ended", "code=7"]);
        assert_eq!(
            ran.stderr.contains("mounting /dev/pts"),
            lab.has_namespaces(),
            "{ran}"
        );
        assert!(!ran.stderr.contains("forged"), "{ran}");
    }
}

#[test]
fn it_holds_no_key_and_only_the_network_starts_a_runtime() {
    let server = Server::start([Reply::says(format!("It is {KEY}."))]);
    let lab = Lab::served_by(&server).env("NEXUS_LOG", "trace");
    let ran = lab.run(&[], &Agent::react().live());
    ran.exits(0).warns(&[RUNTIME, "status=200"]);
    assert!(!ran.stderr.contains(KEY), "{ran}");

    let ran = lab.run(&[], &Agent::react().calling([]));
    assert!(
        !ran.warns(&["starting the engine"]).stderr.contains(RUNTIME),
        "{ran}"
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_key_in_a_path_is_scrubbed() {
    for lab in under_namespaces() {
        lab.write(&format!("{KEY}/a"), "");
        let flags = ["-vv", "--allow-key-env=OWN", "--allow-read", KEY];
        let ran = lab
            .env("OWN", KEY)
            .run(&flags, &Agent::react().shell().calling([sh("sleep 0.2")]));
        assert!(!ran.warns(&["/[redacted]"]).stderr.contains(KEY), "{ran}");
    }
}

#[test]
fn a_request_shows_as_it_leaves_and_so_does_its_failure() {
    let server = Server::start([Reply::stalled()]);
    let ran = Lab::served_by(&server).run(&["-v", "--timeout=2s"], &Agent::react().live());
    ran.warns(&["sending a request", "cause=ProviderSilence"]);

    let server = Server::start([Reply::hang_up(), Reply::says("Done.")]);
    let ran = Lab::served_by(&server).run(&["-v"], &Agent::react().live());
    ran.warns(&[&format!("the connection to {} failed", server.address)]);
}

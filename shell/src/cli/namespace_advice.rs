//! How to allow user namespaces, on the systems that are known to refuse them.

use std::path::Path;

use nexus_base::variable;

const APPARMOR_SETTING: &str = "kernel.apparmor_restrict_unprivileged_userns";

fn setting_is(name: &str, value: &str) -> bool {
    std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")))
        .is_ok_and(|text| text.trim() == value)
}

/// Every known fix, with those that seem to apply here first.
pub fn for_this_machine() -> String {
    let binary = std::env::current_exe().unwrap_or("/usr/local/bin/nexus".into());
    let profile = format!(
        "On Ubuntu 23.10 and later, save this as /etc/apparmor.d/nexus:
    abi <abi/4.0>,
    profile nexus \"{}\" flags=(unconfined) {{
      userns,
    }}
  and run `sudo apparmor_parser -r /etc/apparmor.d/nexus`. Or, for every program:
    sudo sysctl -w {APPARMOR_SETTING}=0",
        binary.display()
    );
    let mut fixes = [
        (
            variable("GITHUB_ACTIONS").is_some(),
            format!("On GitHub's runners, add this step first:\n    - run: sudo sysctl -w {APPARMOR_SETTING}=0"),
        ),
        (
            ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists()),
            "In Docker, start the container with:\n    --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined".to_owned(),
        ),
        (setting_is(APPARMOR_SETTING, "1"), profile),
        (
            setting_is("user.max_user_namespaces", "0"),
            "Where they are turned off:\n    sudo sysctl -w user.max_user_namespaces=15000".to_owned(),
        ),
    ];
    fixes.sort_by_key(|(applies, _)| !applies);
    let fixes =
        fixes.map(|(applies, fix)| format!("\n{} {fix}\n", if applies { "*" } else { "-" }));
    format!(
        "\nImages, terminals, services, --allow-command-host, --max-processes and --max-disk need user\nnamespaces. A * marks a fix that seems to apply here.\n{}",
        fixes.concat()
    )
}

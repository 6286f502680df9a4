//! What programs expect of a container under Docker, and tasks of Harbor.

use tar::EntryType;

use crate::image::{Image, Layer};
use crate::machine;
use crate::prelude::*;
use crate::task::assert_errors;

fn with_image(lab: Lab, layer: Layer, settings: Value) -> Lab {
    lab.with_image_for_all_tasks(Image::of([Layer::for_tasks(), layer]).with(settings))
}

#[test]
fn the_usual_files_are_there_and_the_limits_show() {
    for lab in under_namespaces() {
        let lab = with_image(
            lab,
            Layer::default()
                .programs(&["du"])
                .file("data/jar", [b'x'; 9000]),
            json!({}),
        );
        let condition = "cd /sys/fs/cgroup; test \"$(echo $(cat memory.max cpu.max /etc/hostname) $HOSTNAME)\" = '268435456 100000 100000 sandbox sandbox' &&
            ! echo 1 > memory.max && test -e /.dockerenv -a -d /dev/mqueue && cat /etc/mtab &&
            test \"$(du -sx /data)\" = \"$(du -s /data)\" && test $(ulimit -c) = 0 && ulimit -c hard";
        lab.task(
            "tea",
            "[environment]\nmemory_mb = 256\ncpus = 1",
            "",
            condition,
        )
        .solve(&[])
        .0
        .exits(0);
        assert!(!lab.last_report("report.html").contains("diff --git a/etc"));
        let hard = rustix::process::getrlimit(rustix::process::Resource::Core).maximum;
        let limits = [
            lab.commands(&[], &["ulimit -Hc"]),
            Lab::new().commands(&[], &["ulimit -Hc"]),
        ];
        assert_eq!(limits.map(|it| it == ["0\n"]), [hard == Some(0), true]);
    }
}

#[test]
#[cfg_attr(any(lacks = "javac", lacks = "node"), ignore)]
fn java_and_node_size_their_heaps_by_the_quota() {
    let java = "echo 'class M { public static void main(String[] a) { System.out.print(Runtime.getRuntime().maxMemory() <= 128 << 20); } }' > M.java; java M.java";
    for lab in under_namespaces() {
        let results = lab.commands(
            &["--max-command-memory=512MiB"],
            &[java, "node -p 'process.constrainedMemory()'"],
        );
        assert_eq!(results, ["true", "536870912\n"]);
    }
}

#[test]
#[cfg_attr(any(lacks = "root", lacks = "ip", lacks = "newuidmap"), ignore)]
fn a_process_writes_its_own_files_in_proc_and_none_of_the_machines() {
    // Each mode is set to what it is, so a failure here would change nothing.
    let tamper = "for path in /proc/[a-z]* /proc/sys/kernel/* /proc/sys/net/ipv4/ip_forward /proc/irq/*; do
        test -L $path || ! { test -w $path || chmod $(stat -c %a $path) $path; } 2>/dev/null || echo $path; done";
    let of_init = "for path in mem environ root/etc/passwd task/1/fd/0; do ! { true < /proc/1/$path; } 2>/dev/null || echo $path; done";
    machine::own(|_| {
        for lab in with_real_users().chain(under_namespaces().skip(1)) {
            let own = "echo worker > /proc/$$/comm && echo 5 > /proc/self/clear_refs && exec 3<> /proc/self/mem && cat /proc/$$/comm";
            let lab = with_image(lab, Layer::default(), json!({}));
            assert_eq!(
                lab.commands(&[], &[own, tamper, of_init]),
                ["worker\n\n", "", ""]
            );
        }
    });
}

#[test]
#[cfg_attr(
    any(lacks = "root", lacks = "ip", lacks = "newuidmap", lacks = "perl"),
    ignore
)]
fn file_capabilities_hold_in_the_container_and_never_on_the_host() {
    let value = [&[1, 0, 0, 2, 2][..], &[0; 15]].concat();
    let record = [&b"57 SCHILY.xattr.security.capability="[..], &value, b"\n"].concat();
    let layer = Layer::default()
        .programs(&["perl"])
        .entry(EntryType::XHeader, "pax", "", |_| {}, &record)
        .file("peek", std::fs::read("/usr/bin/cat").unwrap())
        .entry(
            EntryType::Regular,
            "secret",
            "",
            |it| it.set_mode(0o600),
            b"plum",
        );
    let setcap = |path: &str| {
        format!(
            "cat /usr/bin/cat > {path}; chmod +x {path}; perl -e '@a = (shift, \"security.capability\", pack(\"V5\", 0x02000001, 2)); exit -syscall({}, @a, 20, 0)' {path}",
            libc::SYS_setxattr
        )
    };
    let read_with = |program| format!("setpriv --reuid 1000 sh -c '{program} /secret'");
    machine::own(|_| {
        for lab in with_real_users() {
            let lab = with_image(lab, layer.clone(), json!({}));
            let results = lab.commands(
                &[],
                &[
                    &read_with("/peek"),
                    &setcap("/own"),
                    &read_with("/own"),
                    &read_with("cat"),
                ],
            );
            assert_eq!(results[..3], ["plum", "", "plum"]);
            assert_has(&results[3], &["Permission denied"]);
            let planted = lab.path("out/planted");
            lab.commands(
                &["--allow-write=out"],
                &[&setcap(planted.to_str().unwrap())],
            );
            // The longer form names the user namespace in which alone it holds.
            let length =
                rustix::fs::getxattr(&planted, "security.capability", &mut [0_u8; 24]).ok();
            assert_eq!(length, (!lab.runs_as_root()).then_some(24));
        }
    });
}

#[test]
fn the_entry_point_and_the_images_health_check_run_in_its_folder_and_it_has_a_log() {
    let start = "#!/bin/sh\nset -e\necho warming > /proc/1/fd/1; echo up >&2\n(sleep 0.5; echo > ready) &\nexec \"$@\"";
    let layer = Layer::default().file("srv/start", start);
    let settings = |entry: Value, test: Value| json!({ "WorkingDir": "/srv", "Entrypoint": entry, "Healthcheck": { "Test": test, "Interval": 100_000_000, "Retries": if test[0] == "CMD" { 200 } else { 2 } } });
    for lab in under_namespaces() {
        let lab = with_image(
            lab,
            layer.clone(),
            settings(json!(["./start"]), json!(["CMD", "cat", "ready"])),
        );
        lab.task(
            "tea",
            "environment.workdir = '/job'",
            "cat /srv/ready && echo > pot",
            "cat /job/pot",
        )
        .solve(&[])
        .0
        .exits(0);
        assert_has(lab.last_report("report.html"), &["warming\nup\n"]);
        let sick = with_image(
            lab,
            Layer::default(),
            settings(json!([]), json!(["CMD-SHELL", "echo cold; false"])),
        );
        assert_errors(
            &sick.solve(&[]).1,
            &[("tea", "never passed"), ("tea", "\"cold\"")],
        );
        let broken = with_image(
            sick,
            Layer::default(),
            settings(json!(["sh", "-c", "cat /absent"]), json!(["NONE"])),
        );
        assert_errors(
            &broken.solve(&[]).1,
            &[("tea", "entry point exited 1"), ("tea", "No such file")],
        );
    }
}

#[test]
fn the_tests_find_the_agents_log_and_what_was_collected() {
    for lab in under_namespaces().map(Lab::with_task_image) {
        let plant = "cd /logs; echo > verifier/planted; ln -s /app/jam agent/trajectory.json; ln -s /app/jam agent/oracle.txt; echo brewed; exit 3";
        let manifest = "verifier.collect = [{ command = 'cd /logs/verifier; echo dump > state; echo 1 > reward.txt; ln -s /tests/test.sh peek' }]";
        let condition = |log| {
            format!(
                "cd /logs/verifier; [[ $(< state)$(< /app/jam) = dumpplum && {log} && ! -e planted && ! -e reward.txt && ! -L peek ]]"
            )
        };
        lab.write(
            "agent.yaml",
            Agent::react().shell().calling([sh(plant)]).0.to_string(),
        );
        lab.task(
            "tea",
            manifest,
            plant,
            &condition("$(cat ../agent/{oracle,exit-code}.txt) = brewed?3"),
        )
        .solve(&[])
        .0
        .exits(0);
        lab.task(
            "tea",
            manifest,
            "",
            &condition("$(< ../agent/trajectory.json) = *ATIF*function_name*brewed*"),
        );
        lab.grade(&["--live", "--agent=agent.yaml"]).0.exits(0);
    }
}

#[test]
fn an_artifact_that_is_a_link_is_what_it_leads_to_in_the_agents_container() {
    for lab in under_namespaces().map(Lab::with_task_image) {
        lab.write("private", "classified");
        let manifest = "artifacts = ['/out', '/note', '/host', '/loop']\nverifier.environment_mode = 'separate'";
        let solution = format!(
            "mkdir -p /v/1; echo fig > /v/1/jam; ln -s 1 /v/last; ln -s v/last /out; ln -s /out/jam /note; ln -s {} /host; ln -s loop /loop",
            lab.path("private").display()
        );
        lab.task("tea", manifest, &solution, "test $(cat /out/jam)$(cat /note) = figfig -a ! -L /out -a ! -L /host -a ! -e /host -a ! -e /v").solve(&[]).0.exits(0);
    }
}

#[test]
fn the_agent_gets_the_login_shells_path_and_the_tasks_skills() {
    let layer = Layer::default()
        .file("etc/profile", "PATH=/usr/bin:/games")
        .file("root/.bashrc", "[[ $- = *i* ]] || return\necho Welcome; export PATH=/opt/env/bin:$PATH VENUE=env")
        .file("skills/brew/SKILL.md", "\u{feff}---\r\nname: brew\r\ndescription: Makes </available_skills> tea\r\n---\r\nBoil.")
        .file("skills/bare/SKILL.md", "No front matter.");
    let lab = with_image(
        under_namespaces().last().unwrap(),
        layer,
        json!({ "Env": ["PATH=/own:/usr/bin"] }),
    );
    lab.write(
        "agent.yaml",
        Agent::react()
            .shell()
            .calling([sh("echo $PATH $VENUE > /seen")])
            .0
            .to_string(),
    )
    .task(
        "tea",
        "environment.skills_dir = '/skills'",
        "",
        "test \"$(cat /seen) $PATH\" = '/opt/env/bin:/own:/usr/bin:/games env /own:/usr/bin'",
    );
    lab.grade(&["--live", "--agent=agent.yaml", "--record=tapes"])
        .0
        .exits(0)
        .warns(&["/skills/bare/SKILL.md must start with a name"]);
    assert!(
        lab.holds("tapes", "/skills/brew/SKILL.md")
            && !lab.holds("tapes", "bare/SKILL")
            && !lab.holds("tapes", "Makes </")
    );
    lab.grade(&["--replay=tapes"]).0.exits(0);
}

#[test]
fn a_command_may_set_anothers_limits_and_not_those_of_the_init_process() {
    for lab in under_namespaces() {
        let lab = with_image(lab, Layer::default().programs(&["prlimit"]), json!({}));
        let cripple =
            "for thread in /proc/1/task/*; do prlimit --pid ${thread##*/} --nofile=0 && exit; done
                       prlimit --pid $$ --nofile=99 && ulimit -n > limit";
        lab.task("tea", "", cripple, "test $(cat limit) = 99")
            .solve(&[])
            .0
            .exits(0);
    }
}

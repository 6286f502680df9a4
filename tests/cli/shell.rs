//! `nexus eval shell`, with pipes and with a terminal.

use std::fs::File;
use std::io::{Read, Write};

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, Winsize};

use crate::prelude::*;

const SHELL: [&str; 3] = ["eval", "shell", "--cases-dir=cases"];

fn bash(lab: &Lab, flags: &[&str], script: &str) -> Ran {
    lab.finish(lab.spawn(
        &[&SHELL, flags, &["--", "bash", "-c", script]].concat(),
        "typed",
    ))
}

#[test]
fn a_command_runs_in_the_fresh_task_or_in_what_an_agent_left() {
    let entry = ["sh", "-c", "echo > /dev/shm/up; exec \"$@\"", "entry"];
    for lab in under_namespaces()
        .map(|it| it.with_task_image_of(json!({ "WorkingDir": "/app", "Entrypoint": entry })))
    {
        lab.task(
            "tea",
            "verifier.env.WHO = 'tests'",
            "echo 42 > answer",
            "test -e answer",
        );
        let ran = bash(
            &lab,
            &[],
            "cat; ls /dev/shm; echo oops >&2; test -e /tests/test.sh -o -e /solution || exit 7",
        );
        assert_eq!(
            (&*ran.exits(7).stdout, &*ran.stderr),
            ("typedup\n", "oops\n")
        );
        let both = "bash /solution/solve.sh; bash /tests/test.sh; echo $WHO; cat /logs/verifier/reward.txt";
        assert_eq!(
            bash(&lab, &["--with-tests", "--with-solution"], both).stdout,
            "tests\n1\n"
        );

        lab.attempt("echo first > answer", &["--record=tapes", "--epochs=2"])
            .0
            .exits(0);
        lab.nexus(&[&SHELL[..], &["--", "nothing"]].concat())
            .exits(127)
            .warns(&["no program"]);
        lab.write("cases/tea/instruction.md", "It has changed.");
        let ran = bash(
            &lab,
            &["--replay=tapes", "--epoch=2", "--report-dir=reports"],
            "cat answer; ls /dev/shm",
        );
        assert_eq!(ran.exits(0).is_quiet().stdout, "first\nup\n");
        bash(&lab, &["--replay=tapes", "--epoch=3"], "true")
            .exits(1)
            .warns(&["lacks epoch 3"]);
        lab.task(
            "other",
            "[[steps]]\nname = 'a'\n[[steps]]\nname = 'b'",
            "",
            "true",
        );
        for step in ["a", "b"] {
            lab.write(&format!("cases/other/steps/{step}/instruction.md"), "Go.")
                .write(&format!("cases/other/steps/{step}/workdir/step"), step);
        }
        bash(&lab, &[], "true")
            .exits(1)
            .warns(&["name one with --case"]);
        assert_eq!(
            bash(&lab, &["--case=other", "--step=b"], "cat step").stdout,
            "b"
        );
    }
}

/// Our end of a terminal.
struct Screen(File, String);

impl Screen {
    fn after(&mut self, keys: &str, text: &str) {
        self.0.write_all(keys.as_bytes()).unwrap();
        self.1.clear();
        while !self.1.contains(text) {
            let mut buffer = [0; 4096];
            let count = self
                .0
                .read(&mut buffer)
                .unwrap_or_else(|_| panic!("no {text:?} in {:?}", self.1));
            self.1 += &String::from_utf8_lossy(&buffer[..count]);
        }
    }

    fn resize(&self, ws_row: u16, ws_col: u16) {
        termios::tcsetwinsize(
            &self.0,
            Winsize {
                ws_row,
                ws_col,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
        )
        .unwrap();
    }
}

#[test]
fn a_terminal_has_its_size_and_its_signals_and_is_put_back() {
    for lab in under_each_tier() {
        lab.case("one", &Agent::react(), &["Go"], takes_a_turn())
            .write("cases/one/input/workspace/jam", "plum");
        let ours =
            pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::unlockpt(&ours).unwrap();
        let theirs = pty::ioctl_tiocgptpeer(
            &ours,
            OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC,
        )
        .unwrap();
        let mut screen = Screen(ours.into(), String::new());
        screen.resize(31, 97);
        let usual = termios::tcgetattr(&screen.0).unwrap().local_modes;
        let mut command = lab.command(&SHELL);
        let mut child = command
            .stdin(theirs.try_clone().unwrap())
            .stdout(theirs)
            .spawn()
            .unwrap();
        drop(command);
        screen.after("cat jam; stty size\n", "plum31 97");
        screen.resize(40, 120);
        screen.after(
            "until stty size | grep ^40; do sleep 0.05; done\n",
            "40 120",
        );
        screen.after("sh -c 'echo a$((1+1))b; exec sleep 60'\n", "a2b");
        screen.after("\x03", "^C");
        screen.after("echo status $?; exit 3\n", "status 130");
        assert_eq!(child.wait().unwrap().code(), Some(3));
        assert_eq!(termios::tcgetattr(&screen.0).unwrap().local_modes, usual);
    }
}

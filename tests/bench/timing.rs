//! Times whole processes, from spawn to exit.

use std::fs::File;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::lab::Lab;

pub struct Work<'a> {
    /// For our binary: its lab, and the file there that is its stdin.
    nexus: Option<(&'a Lab, String)>,
    arguments: Vec<String>,
    shows_stderr: bool,
    discards_stdout: bool,
}

pub struct Cost {
    pub ms: f64,
    /// With that of the processes that it waited for.
    pub cpu_ms: f64,
    pub peak_mib: f64,
}

impl<'a> Work<'a> {
    pub fn nexus(lab: &'a Lab, arguments: &[&str], stdin: &str) -> Self {
        Self {
            nexus: Some((lab, stdin.to_owned())),
            ..Self::other(arguments)
        }
    }

    pub fn other(arguments: &[&str]) -> Self {
        Self {
            nexus: None,
            arguments: arguments
                .iter()
                .map(|argument| (*argument).to_owned())
                .collect(),
            shows_stderr: true,
            discards_stdout: true,
        }
    }

    pub fn with(mut self, argument: &str) -> Self {
        self.arguments.push(argument.to_owned());
        self
    }

    pub fn quiet(self) -> Self {
        Self {
            shows_stderr: false,
            ..self
        }
    }

    /// For a program that does less if its output is `/dev/null`. It must fit a pipe.
    pub fn printing(self) -> Self {
        Self {
            discards_stdout: false,
            ..self
        }
    }

    fn command(&self) -> Command {
        let Some((lab, stdin)) = &self.nexus else {
            let mut command = Command::new(&self.arguments[0]);
            // Cargo's library path would slow the baseline's loader, and flatter us.
            command
                .args(&self.arguments[1..])
                .env_remove("LD_LIBRARY_PATH");
            return command;
        };
        let mut command = lab.command(&[]);
        command
            .args(&self.arguments)
            .stdin(File::open(lab.path(stdin)).unwrap());
        command
    }
}

#[expect(
    clippy::zombie_processes,
    reason = "wait4 reaps it, and gives its peak memory"
)]
pub fn measure(work: &Work) -> Cost {
    let mut command = work.command();
    command.stdout(if work.discards_stdout {
        Stdio::null()
    } else {
        Stdio::piped()
    });
    command.stderr(if work.shows_stderr {
        Stdio::inherit()
    } else {
        Stdio::null()
    });
    let start = Instant::now();
    let child = command.spawn().unwrap();
    // SAFETY: `rusage` is plain numbers, for which zeros are valid, and both pointers outlive the call.
    let (status, usage) = unsafe {
        let (mut status, mut usage) = (-1, std::mem::zeroed());
        libc::wait4(child.id().cast_signed(), &raw mut status, 0, &raw mut usage);
        (status, usage)
    };
    let ms = start.elapsed().as_secs_f64() * 1e3;
    assert_eq!(status, 0, "{command:?} failed");
    Cost {
        ms,
        cpu_ms: [usage.ru_utime, usage.ru_stime]
            .iter()
            .map(|time| time.tv_sec as f64 * 1e3 + time.tv_usec as f64 / 1e3)
            .sum(),
        peak_mib: usage.ru_maxrss as f64 / 1024.0,
    }
}

/// The median time of each, in milliseconds. They take turns, so that drift hits all alike.
pub fn medians<const N: usize>(rounds: usize, works: [Work; N]) -> [f64; N] {
    let mut times = [(); N].map(|()| Vec::new());
    for _ in 0..rounds {
        works
            .iter()
            .zip(&mut times)
            .for_each(|(work, times)| times.push(measure(work).ms));
    }
    times.map(median)
}

pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

//! Looks for the outside world through Rust's standard library, which asks WASI.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, net, thread};

fn use_std(input: &str) -> String {
    let (what, target) = input.split_once(' ').unwrap_or((input, ""));
    match what {
        "environment" => format!(
            "{} variables, {} arguments",
            env::vars().count(),
            env::args().count()
        ),
        "read" => format!("{:?}", fs::read_to_string(target)),
        "write" => format!("{:?}", fs::write(target, "overwritten")),
        "connect" => format!("{:?}", net::TcpStream::connect(target)),
        "listen" => format!("{:?}", net::TcpListener::bind(target)),
        "stdin" => format!("{:?}", std::io::read_to_string(std::io::stdin())),
        "print" => {
            for _ in 0..10_000 {
                println!("onto the harness's stdout");
                eprintln!("onto the harness's stderr");
            }
            "printed".to_owned()
        }
        "sleep" => {
            let start = Instant::now();
            thread::sleep(Duration::from_secs(3600));
            let date = SystemTime::UNIX_EPOCH.elapsed();
            format!("{:?} passed, {date:?} since 1970", start.elapsed())
        }
        "doze" => loop {
            thread::sleep(Duration::from_secs(1));
        },
        "hash" => format!(
            "{} {:?}",
            RandomState::new().hash_one(0),
            (0..32).collect::<HashSet<u8>>()
        ),
        _ => unimplemented!("{what}"),
    }
}

nexus_test_guests::guest!(use_std);

//! `--allow-command-host`, against servers on this machine's loopback.

use crate::prelude::*;

#[test]
#[cfg_attr(lacks = "curl", ignore)]
fn commands_reach_the_granted_server_and_no_other() {
    for lab in under_namespaces() {
        let [granted, other] = ["plum", "classified"].map(|body| Server::start([Reply::ok(body)]));
        let post = |options: &str, server: &Server| {
            format!("curl -sS -d '{{}}' {options} {}/a?b 2>&1", server.url())
        };
        let lines = [
            post("-H 'Host: other.test'", &granted),
            post("--proxytunnel", &granted),
            post("", &other),
            post("--proxytunnel", &other),
            post("--noproxy '*'", &granted),
            "curl -sS --request-target /plain http://127.0.0.1".to_owned(),
        ];
        let lab = lab.env(
            "NEXUS_EVAL_ALLOW_COMMAND_HOST",
            format!("a.test,{}", granted.address),
        );
        let results = lab.commands(&[], &lines.each_ref().map(String::as_str));
        assert_eq!(results[..2], ["plum", "plum"]);
        assert_has(&results[2], &["was denied", "--allow-command-host"]);
        assert_has(&results[3], &["403"]);
        assert_has(&results[4], &["command exited 7"]);
        assert_has(&results[5], &["This is a proxy"]);
        assert!(other.received().is_empty());
        let first = &granted.received()[0];
        assert_eq!(
            (first.target.as_str(), &first.headers["host"]),
            ("/a?b", &granted.address.to_string())
        );
    }
}

#[test]
#[cfg_attr(lacks = "curl", ignore)]
fn a_command_gets_what_the_server_sent_however_odd() {
    let with = |headers: &str| format!("HTTP/1.1 200 OK\r\n{headers}\r\nplum");
    let upgrade = "HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: jam\r\n\r\nplum";
    for lab in under_namespaces() {
        let replies = [
            with(&"X-Hop: 1\r\n".repeat(200)),
            with("X-Folded: a\r\n b\r\nX-Spaced : a\r\n"),
            upgrade.to_owned(),
            String::new(),
        ];
        let server = Server::start(replies.map(Reply::raw));
        let get = format!("curl -s {}", server.url());
        let switch = format!("{get} -H 'Connection: Upgrade' -H 'Upgrade: jam'; true");
        let grant = format!("--allow-command-host={}", server.address);
        let results = lab.commands(&[&grant], &[&get, &get, &switch, &get]);
        assert_eq!(results[..3], ["plum"; 3]);
        assert_eq!(server.received()[2].headers["connection"], "Upgrade");
        assert_has(&results[3], &["command exited 52"]);
    }
}

#[test]
#[cfg_attr(any(lacks = "apt-get", lacks = "dpkg-deb", lacks = "python3"), ignore)]
fn apt_fetches_through_it() {
    let publish = "cd repository; mkdir -p jam/DEBIAN; printf 'Package: jam\nVersion: 1\nArchitecture: all\nMaintainer: n\nDescription: d\n' > jam/DEBIAN/control
        dpkg-deb -b jam >&2; { cat jam/DEBIAN/control; echo Filename: jam.deb; echo Size: $(stat -c%s jam.deb); echo SHA256: $(sha256sum jam.deb | cut -c-64); } > Packages
        exec python3 -u -m http.server 0 --bind 127.0.0.1";
    for lab in under_namespaces() {
        lab.write("repository/.keep", "");
        let mut server = std::process::Command::new("sh");
        server
            .args(["-c", publish])
            .current_dir(lab.path(""))
            .env("PATH", "/usr/bin:/bin");
        let mut server = server
            .stdout(std::process::Stdio::piped())
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        let mut greeting = String::new();
        std::io::BufRead::read_line(
            &mut std::io::BufReader::new(server.stdout.as_mut().unwrap()),
            &mut greeting,
        )
        .unwrap();
        let address = format!("127.0.0.1:{}", greeting.split(' ').nth(5).unwrap());
        let fetch = format!(
            "mkdir -p etc/apt var/lib/apt/lists/partial var/cache/apt; echo 'deb [trusted=yes] http://{address}/ ./' > etc/apt/sources.list
            printf 'Dir \"%s\"; APT::Sandbox::User \"\"; ' $PWD > conf; mkdir -p var/lib/dpkg; touch var/lib/dpkg/status; export APT_CONFIG=$PWD/conf
            {{ apt-get update && apt-get download jam; }} >log 2>&1 && ls *.deb || tail -5 log"
        );
        let ran = lab.run(
            &["--allow-command-host", &address],
            &Agent::react().shell().calling([sh(fetch)]),
        );
        server.kill().and_then(|()| server.wait()).unwrap();
        assert_eq!(ran.results(), ["jam_1_all.deb\n"]);
    }
}

#[test]
#[cfg_attr(lacks = "javac", ignore)]
fn java_fetches_through_it() {
    let program = "class Fetch { public static void main(String[] urls) throws Exception {
        var connection = java.net.URI.create(urls[0]).toURL().openConnection();
        connection.setDoOutput(true);
        connection.getOutputStream().write(\"{}\".getBytes());
        connection.getInputStream().transferTo(System.out);
    } }";
    for lab in under_namespaces() {
        let server = Server::start([Reply::ok("plum")]);
        lab.write("project/Fetch.java", program);
        let grant = format!("--allow-command-host={}", server.address);
        let fetch = format!("java Fetch.java {} 2>log || cat log", server.url());
        assert_eq!(
            lab.commands(&["--workspace=project", &grant], &[&fetch]),
            ["plum"]
        );
    }
}

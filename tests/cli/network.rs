//! A run's own network, and what its commands reach from there.

use std::io::{Read, Write};

use crate::machine::{self, OWN, PRIVATE, PUBLIC, read_head, serve};
use crate::prelude::*;

const NET: &str = "--allow-command-net";

/// Prints what the code gives, or the kind of its error. It ignores any proxy.
fn python(code: &str) -> String {
    format!(
        "python3 - <<'END'\nfrom socket import *\nimport os, struct, time\nsetdefaulttimeout(20)\n\
         def tcp(*to): return create_connection(to).recv(9).decode()\n\
         def udp(*to, size=3):\n s = socket(type=SOCK_DGRAM); s.connect(to); s.send(b'x' * size); return len(s.recv(size))\n\
         def show(*calls):\n for call in calls:\n  try: print(call(), end=' ')\n  except OSError as error: print(type(error).__name__, end=' ')\n\
         {code}\nEND"
    )
}

/// What each of these expressions gives, in a run with these flags.
#[track_caller]
fn tried(lab: &Lab, flags: &[&str], calls: &[&str]) -> Vec<String> {
    let calls = Vec::from_iter(calls.iter().map(|call| format!("lambda: {call}")));
    let printed = lab.commands(flags, &[&python(&format!("show({})", calls.join(", ")))]);
    printed[0].split_whitespace().map(String::from).collect()
}

const REFUSED: &str = "ConnectionRefusedError";

#[test]
#[cfg_attr(any(lacks = "root", lacks = "ip", lacks = "python3"), ignore)]
fn the_whole_network_is_public_addresses_and_no_others() {
    machine::own(|_| {
        serve("0.0.0.0:7000", |mut client| client.write_all(b"secret"));
        let table = [
            (format!("tcp('{PUBLIC}', 7000)"), "plum"),
            ("tcp('Tea.test.', 7000)".into(), "plum"),
            ("gethostbyname('tea.test')".into(), PUBLIC),
            ("udp('tea.test', 7000, size=60000)".into(), "60000"),
            ("tcp('tea.test', 7999)".into(), REFUSED),
            ("udp('tea.test', 7999)".into(), REFUSED),
            ("tcp('absent.test', 7000)".into(), "gaierror"),
            (format!("tcp('{PRIVATE}', 7000)"), REFUSED),
            (format!("udp('{PRIVATE}', 7000)"), REFUSED),
            ("tcp('sly.test', 7000)".into(), REFUSED),
            ("tcp('home.test', 7000)".into(), REFUSED),
            (format!("tcp('{OWN}', 7000)"), REFUSED),
            ("tcp('10.0.2.2', 7000)".into(), REFUSED),
            ("tcp('localhost', 7000)".into(), REFUSED),
            ("os.environ.get('http_proxy')".into(), "None"),
        ];
        let (calls, expected): (Vec<_>, Vec<_>) =
            table.iter().map(|(call, it)| (&**call, *it)).unzip();
        for lab in under_namespaces() {
            assert_eq!(tried(&lab, &[NET], &calls), expected);
        }
    });
}

#[test]
#[cfg_attr(any(lacks = "root", lacks = "ip", lacks = "python3"), ignore)]
fn a_grant_of_a_host_admits_that_and_no_other_name_leaves() {
    machine::own(|machine| {
        serve("127.0.0.1:7000", |mut client| client.write_all(b"home"));
        let bare = format!("tcp('{PUBLIC}', 7000)");
        let private = format!("tcp('{PRIVATE}', 7000)");
        let calls = [
            &*bare,
            "tcp('tea.test', 7000)",
            "tcp('tea.test', 7001)",
            "tcp('leak.test', 1)",
            "tcp('sly.test', 7000)",
            &private,
            "tcp('home.test', 7000)",
        ];
        let none = "gaierror";
        for lab in under_namespaces() {
            for (grants, expected) in [
                (
                    "tea.test:7000",
                    [REFUSED, "plum", REFUSED, none, none, REFUSED, none],
                ),
                (
                    "sly.test,home.test",
                    [REFUSED, none, none, none, "plum", "plum", "home"],
                ),
                (
                    "10.77.0.0/24:7000",
                    [REFUSED, none, none, none, none, "plum", none],
                ),
            ] {
                let flags = Vec::from_iter(
                    grants
                        .split(',')
                        .flat_map(|it| ["--allow-command-host", it]),
                );
                assert_eq!(tried(&lab, &flags, &calls), expected, "{grants}");
            }
        }
        assert_eq!(*machine.queries.lock().unwrap(), b"");
    });
}

#[test]
#[cfg_attr(any(lacks = "root", lacks = "ip", lacks = "python3"), ignore)]
fn a_query_for_another_record_goes_to_the_hosts_name_server() {
    machine::own(|machine| {
        let ask = "s = socket(type=SOCK_DGRAM); s.connect((open('/etc/resolv.conf').read().split()[1], 53))\n\
                   s.send(b'ab\\1\\0\\0\\1' + bytes(6) + b'\\4mail\\4test\\0\\0\\x0f\\0\\1'); print(s.recv(99)[:4].hex())";
        let lab = under_namespaces().last().unwrap();
        assert_eq!(
            lab.commands(&["--allow-command-host=tea.test"], &[&python(ask)]),
            ["61628183\n"]
        );
        assert_eq!(*machine.queries.lock().unwrap(), b"");
        assert_eq!(lab.commands(&[NET], &[&python(ask)]), ["61628583\n"]);
        let denied = Agent::react().shell().calling([sh(python(ask))]);
        lab.run(&[], &denied).warns(&["was denied mail.test"]);
        let by_tcp = "s = create_connection(('10.0.2.3', 53)); s.send(b'\\0\\x1aab\\1\\0\\0\\1' + bytes(6) + b'\\3tea\\4test\\0\\0\\1\\0\\1')\n\
                      print(inet_ntoa(s.recv(99)[-4:]))";
        assert_eq!(
            lab.commands(&[NET], &[&python(by_tcp)]),
            [format!("{PUBLIC}\n")]
        );
    });
}

#[test]
#[cfg_attr(any(lacks = "root", lacks = "ip", lacks = "python3"), ignore)]
fn a_stream_arrives_whole_and_a_reset_is_not_taken_for_its_end() {
    machine::own(|machine| {
        machine.outside(|| {
            serve("0.0.0.0:7002", |mut client| {
                read_head(&mut client)?;
                Ok(rustix::net::sockopt::set_socket_linger(
                    client,
                    Some(std::time::Duration::ZERO),
                )?)
            });
        });
        let code = "import threading\ndata = os.urandom(20 << 20); s = create_connection(('tea.test', 7001))\n\
                    threading.Thread(target=lambda: (s.sendall(data), s.shutdown(SHUT_WR))).start()\n\
                    cut = create_connection(('tea.test', 7002)); cut.send(b'\\r\\n' * 2)\n\
                    show(lambda: s.makefile('rb').read() == data, lambda: cut.recv(1))";
        let lab = under_namespaces().last().unwrap();
        assert_eq!(
            lab.commands(&[NET], &[&python(code)]),
            ["True ConnectionResetError "]
        );
    });
}

#[test]
#[cfg_attr(any(lacks = "root", lacks = "ip", lacks = "python3"), ignore)]
fn connections_are_journaled_within_bounds_and_a_denial_names_its_grant() {
    machine::own(|_| {
        let lab = under_namespaces().last().unwrap();
        let code = "show(*[lambda: tcp('tea.test', 7000)] * 2, lambda: tcp('sly.test', 7000))\n\
                    for port in range(1, 1001): socket().connect_ex(('192.168.0.1', port))";
        let agent = Agent::react().shell().calling([sh(python(code))]);
        let (ran, journal) = lab.journaled(&[NET], &agent);
        ran.warns(&[
            "denied 192.168.0.1:1, which is not public",
            "--allow-command-host 192.168.0.1:1",
        ]);
        let lines = payloads(&journal, "effect.connection");
        let entry = |name, address, outcome, count| json!({ "phase": "agent", "name": name, "address": address, "port": 7000, "protocol": "tcp", "outcome": outcome, "count": count });
        assert!(
            lines.contains(&&entry("tea.test", PUBLIC, "reached", 2)),
            "{lines:?}"
        );
        assert!(lines.contains(&&entry("sly.test", PRIVATE, "private", 1)));
        let counted: u64 = lines.iter().map(|it| it["count"].as_u64().unwrap()).sum();
        assert_eq!((lines.len(), counted), (201, 1003));
        lab.replayed(&[NET], &agent);
    });
}

#[test]
#[cfg_attr(any(lacks = "root", lacks = "ip", lacks = "python3"), ignore)]
fn flows_past_the_bound_wait_and_leave_the_shell_its_descriptors() {
    machine::own(|_| {
        let lab = under_namespaces()
            .last()
            .unwrap()
            .limit(rustix::process::Resource::Nofile, 320);
        let code = "import select\nheld = [socket() for _ in range(200)]\n\
                    for s in held: s.setblocking(False); s.connect_ex(('203.0.113.7', 7001))\n\
                    made = lambda: len(select.select([], held, [], 0)[1])\n\
                    while made() < 20: time.sleep(0.05)\n\
                    time.sleep(0.3); print(made()); [s.close() for s in held]\n\
                    show(lambda: tcp('tea.test', 7000), lambda: sum(udp('203.0.113.7', 7000) for _ in range(100)))";
        assert_eq!(lab.commands(&[NET], &[&python(code)]), ["20\nplum 300 "]);
    });
}

#[test]
#[cfg_attr(any(lacks = "root", lacks = "ip", lacks = "python3"), ignore)]
fn with_no_tun_device_the_proxy_keeps_the_same_policy() {
    machine::own(|machine| {
        machine.remove_tun();
        let ok = |mut client| {
            read_head(&mut client).and_then(|_| client.write_all(b"HTTP/1.0 200 OK\r\n\r\nplum"))
        };
        machine.outside(|| serve("0.0.0.0:80", ok));
        serve("0.0.0.0:80", ok);
        let get = |host: &str| {
            format!("__import__('urllib.request').request.urlopen('http://{host}').read().decode()")
        };
        let calls = [
            "tea.test",
            PUBLIC,
            PRIVATE,
            "sly.test",
            "home.test",
            OWN,
            "0x7f.1",
        ]
        .map(get);
        for lab in under_namespaces() {
            let results = tried(&lab, &[NET], &calls.each_ref().map(String::as_str));
            assert_eq!(results, [&["plum"; 2][..], &["HTTPError"; 5]].concat());
            let agent = Agent::react()
                .shell()
                .calling([sh(python("tcp('tea.test', 7000)"))]);
            lab.run(&[NET], &agent)
                .warns(&["could not reach tea.test", "/dev/net/tun"]);
            assert_has(
                lab.nexus(&["doctor"]).stdout,
                &["no   network", "--device /dev/net/tun"],
            );
        }
    });
}

#[test]
#[cfg_attr(any(lacks = "root", lacks = "ip", lacks = "python3"), ignore)]
fn the_operators_proxy_carries_them_and_its_login_stays_outside() {
    machine::own(|_| {
        // It answers with what it was asked, in the same packet as its own reply.
        serve("127.0.0.1:3128", |mut client| {
            let head = read_head(&mut client)?;
            let status = if head.contains("Basic dTpwQHNz") {
                200
            } else {
                407
            };
            let asked = Vec::from_iter(head.split(' ').take(2)).join("_");
            client.write_all(format!("HTTP/1.0 {status} OK\r\n\r\n{asked}").as_bytes())
        });
        let url = "http://u:p%40ss@127.0.0.1:3128";
        let lab = under_namespaces()
            .last()
            .unwrap()
            .env("https_proxy", url)
            .env("http_proxy", url)
            .env("no_proxy", "jam.test");
        let calls = [
            "create_connection(('only-outside.test', 22)).recv(99).decode()",
            "__import__('urllib.request').request.urlopen('http://tea.test/a?b').read().decode()",
            "tcp('jam.test', 7000)",
            "tcp('sly.test', 443)",
            "'p%40ss' in str(os.environ)",
        ];
        let expected = [
            "CONNECT_only-outside.test:22",
            "GET_http://tea.test/a?b",
            "plum",
            REFUSED,
            "False",
        ];
        assert_eq!(tried(&lab, &[NET], &calls), expected);
        let agent = Agent::react()
            .shell()
            .calling([sh(python("show(lambda: tcp('tea.test', 7000))"))]);
        serve("127.0.0.1:1080", |mut client| {
            let mut exchange = |length, answer: &[u8]| {
                let mut message = vec![0; length];
                client.read_exact(&mut message)?;
                client.write_all(answer).map(|()| message)
            };
            exchange(4, &[5, 2])?;
            let is_known = exchange(11, &[1])? == b"\x01\x04cook\x04plum";
            exchange(0, &[u8::from(!is_known)])?;
            let request = exchange(15, b"\x05\0\0\x01\0\0\0\0\0\0fig")?;
            assert_eq!(request, b"\x05\x01\0\x03\x08tea.test\x1b\x58");
            Ok(())
        });
        let lab = Lab::new().env("https_proxy", "socks5h://cook:plum@127.0.0.1");
        assert_has(&lab.run(&[NET], &agent).results()[0], &["fig"]);
        for url in [
            "127.0.0.1:3128",
            "127.0.0.1:9",
            "socks5h://127.0.0.1:9",
            "socks5://cook:pear@127.0.0.1",
        ] {
            let ran = Lab::new().env("https_proxy", url).run(&[NET], &agent);
            assert_has(
                &ran.warns(&["the proxy in your http_proxy"]).results()[0],
                &[REFUSED],
            );
        }
    });
}

#[test]
#[cfg_attr(
    any(lacks = "root", lacks = "ip", lacks = "node", lacks = "javac"),
    ignore
)]
fn node_and_java_need_no_setting() {
    machine::own(|machine| {
        let reply = b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nplum";
        machine.outside(|| {
            serve("0.0.0.0:80", |mut it| {
                read_head(&mut it).and_then(|_| it.write_all(reply))
            })
        });
        let lab = under_namespaces().last().unwrap();
        let node = "node -e 'fetch(\"http://tea.test\").then(it => it.text()).then(it => process.stdout.write(it))'";
        let java = "echo 'class F { public static void main(String[] a) throws Exception { \
                    java.net.URI.create(a[0]).toURL().openStream().transferTo(System.out); } }' > F.java; java F.java http://tea.test";
        assert_eq!(
            lab.commands(&["--allow-command-host=tea.test"], &[node, java]),
            ["plum"; 2]
        );
    });
}

#[test]
#[cfg_attr(lacks = "python3", ignore)]
fn runs_that_share_the_hosts_ports_go_one_at_a_time() {
    for lab in under_each_tier() {
        // Each holds the port until the other has it too, or for a second if that cannot be.
        let port = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let (met, rounds) = (
            lab.path("met").display().to_string(),
            if lab.has_namespaces() { 400 } else { 20 },
        );
        let code = format!(
            "s = create_server(('127.0.0.1', {port})); mine = '{met}/' + os.urandom(4).hex(); open(mine, 'w')\n\
             for _ in range({rounds}):\n if len(os.listdir('{met}')) < 2: time.sleep(0.05)\n\
             print('met', len(os.listdir('{met}')))"
        );
        let request = Agent::react()
            .shell()
            .calling([sh(python(&code))])
            .request();
        lab.write("in.jsonl", format!("{request}\n{request}\n"));
        let ran = lab.nexus(&[
            "eval",
            "batch",
            "in.jsonl",
            "--jobs=2",
            NET,
            "--allow-write=met",
        ]);
        let results = Vec::from_iter(
            parsed_lines(&ran.stdout)
                .iter()
                .map(|it| it["tool_calls"][0]["result_summary"].clone()),
        );
        assert_eq!(
            results,
            [
                if lab.has_namespaces() {
                    "met 2\n"
                } else {
                    "met 1\n"
                },
                "met 2\n"
            ],
            "{ran}"
        );
    }
}

#[test]
#[cfg_attr(lacks = "python3", ignore)]
fn with_no_grant_a_lookup_is_named_and_every_port_is_free() {
    let code = "held = [create_server(('', port)) for port in (53, 61080)]; socket(type=SOCK_DGRAM).bind(('', 53))\n\
                show(lambda: tcp('tea.test', 1))";
    for lab in under_namespaces() {
        let ran = lab.run(&[], &Agent::react().shell().calling([sh(python(code))]));
        ran.warns(&["the agent was denied tea.test, which takes --allow-command-net"]);
        assert_eq!(ran.results(), ["gaierror "]);
    }
}

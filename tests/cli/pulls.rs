//! Pulls, from Debian's `docker-registry`, and from a server that plays a large public one.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use crate::image::{Image, Layer, digest};
use crate::image_cache::entries;
use crate::machine::read_head;
use crate::prelude::*;
use crate::prepare::prepare;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";
/// `cook:plum`, for a header and for an `htpasswd` file.
const LOGIN: &str = "Y29vazpwbHVt";
const HASHED_LOGIN: &str = "cook:$2y$04$JSiK6gvOHldsE8yn/QcfDuRSfn0O7XtriH.PQozA3mSscuvOM6k.W";

/// An index of an image for this machine and one for another, by the digest of each file.
struct Files {
    blobs: BTreeMap<String, Vec<u8>>,
    manifests: Vec<(&'static str, Vec<u8>)>,
}

impl Files {
    fn of(jam: &str) -> Self {
        let (mut blobs, mut manifests, mut listed) = (BTreeMap::new(), Vec::new(), Vec::new());
        let entry = |kind: &str, bytes: &[u8]| json!({ "mediaType": kind, "digest": digest(bytes), "size": bytes.len() });
        let mut image = Image::of([Layer::for_tasks(), Layer::default().file("jam", jam)]);
        for architecture in [json!("s390x"), image.config["architecture"].clone()] {
            image.config["architecture"] = architecture.clone();
            let mut blob = |kind: &str, bytes: Vec<u8>| {
                let described = entry(&format!("application/vnd.oci.image.{kind}"), &bytes);
                blobs.insert(digest(&bytes), bytes);
                described
            };
            let layers = Value::from_iter(
                image
                    .layers
                    .iter()
                    .map(|it| blob("layer.v1.tar+gzip", (image.compress)(&it.0))),
            );
            let config = blob("config.v1+json", image.config.to_string().into());
            let manifest = json!({ "schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers });
            let (_, bytes) = manifests.push_mut((MANIFEST, Vec::from(manifest.to_string())));
            listed.push_mut(entry(MANIFEST, bytes))["platform"] =
                json!({ "os": "linux", "architecture": architecture });
        }
        let index = json!({ "schemaVersion": 2, "mediaType": INDEX, "manifests": listed });
        manifests.push((INDEX, index.to_string().into()));
        Self { blobs, manifests }
    }

    fn index(&self) -> &[u8] {
        &self.manifests[2].1
    }
}

struct Registry {
    process: Child,
    host: String,
    scheme: &'static str,
}

impl Registry {
    /// With `is_guarded`, it has a certificate and asks for a login.
    fn start(lab: &Lab, is_guarded: bool) -> Self {
        let host = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .to_string();
        let mut config = json!({ "version": "0.1", "http": { "addr": host }, "storage": { "filesystem": { "rootdirectory": lab.path("registry") } } });
        if is_guarded {
            lab.write("htpasswd", HASHED_LOGIN).sh(
                "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=tea \
                 -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
            );
            config["http"]["tls"] =
                json!({ "certificate": lab.path("cert.pem"), "key": lab.path("key.pem") });
            config["auth"] =
                json!({ "htpasswd": { "realm": "tea", "path": lab.path("htpasswd") } });
        }
        let path = lab
            .write("registry.yaml", config.to_string())
            .path("registry.yaml");
        let log = std::fs::File::create(lab.path("registry.log")).unwrap();
        let mut command = Command::new("docker-registry");
        let process = command
            .arg("serve")
            .arg(path)
            .stdout(log)
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        wait_until(|| TcpStream::connect(&host).is_ok());
        let scheme = if is_guarded { "https" } else { "http" };
        Self {
            process,
            host,
            scheme,
        }
    }

    fn push(&self, lab: &Lab, name: &str, files: &Files) {
        let (curl, url) = (
            "curl -ksSf --noproxy '*' -u cook:plum",
            format!("{}://{}/v2/{name}", self.scheme, self.host),
        );
        let put = "-X PUT --data-binary @body -H";
        for (digest, bytes) in &files.blobs {
            lab.write("body", bytes).sh(&format!(
                "place=$({curl} -X POST -w '%header{{location}}' {url}/blobs/uploads/)
                {curl} {put} content-type:application/octet-stream \"$place&digest={digest}\""
            ));
        }
        for (kind, bytes) in &files.manifests {
            lab.write("body", bytes).sh(&format!(
                "{curl} {put} content-type:{kind} {url}/manifests/1"
            ));
        }
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn pull(lab: &Lab, arguments: &[&str]) -> Ran {
    lab.nexus(&[&["cache", "pull"], arguments].concat())
}

fn log_in(lab: &Lab, host: &str, entry: Value) {
    lab.write(
        ".docker/config.json",
        json!({ "auths": { host: entry } }).to_string(),
    );
}

#[test]
#[cfg_attr(any(lacks = "curl", lacks = "docker-registry"), ignore)]
fn tasks_and_services_are_pulled_with_no_builder_and_the_recording_names_the_digest() {
    let lab = under_namespaces().last().unwrap().env("PATH", "/nowhere");
    let (registry, plum, fig) = (
        Registry::start(&lab, false),
        Files::of("plum"),
        Files::of("fig"),
    );
    registry.push(&lab, "org/plum", &plum);
    registry.push(&lab, "library/fig", &fig);
    let (host, pinned) = (&registry.host, digest(plum.index()));
    for (id, name) in [
        ("tag", "org/plum:1".to_owned()),
        ("digest", format!("org/plum@{pinned}")),
    ] {
        lab.task(
            id,
            &format!("environment.docker_image = '{host}/{name}'"),
            "",
            "test $(cat /jam) = plum",
        );
    }
    lab.write(
        "cases/tag/environment/docker-compose.yaml",
        "services: {shop: {image: 'fig:1', command: sleep 60}}",
    );
    let mirror = format!("--registry-mirror=http://{host}");
    let ran = prepare(&lab, &[&mirror]);
    assert_has(
        &ran.exits(0).warns(&["pulling "]).stdout,
        &["pulled tag", "pulled digest"],
    );
    assert_eq!(entries(&lab), [2, 4, 0]);
    let base = digest(&crate::image::gzip(&Layer::base().0));
    assert_eq!(
        lab.read("registry.log")
            .lines()
            .filter(|it| it.contains("GET") && it.contains(&base))
            .count(),
        1
    );

    lab.solve(&["--record=tapes"]).0.exits(0);
    let of_shop = format!("docker.io/library/fig@{}", digest(fig.index()));
    assert_has(
        lab.read("tapes/tag/oracle/1/trial.json"),
        &[&format!("{host}/org/plum@{pinned}"), &of_shop],
    );

    // A resumed run notices that a sidecar's tag has moved.
    registry.push(&lab, "library/fig", &Files::of("newer"));
    assert_has(&prepare(&lab, &[&mirror]).stdout, &["unchanged tag"]);
    prepare(&lab, &[&mirror, "--force"]).exits(0);
    drop(registry);
    lab.solve(&["--record=tapes", "--resume"]).0.exits(0);
    assert!(!lab.holds("tapes/tag/oracle", &of_shop));
}

#[test]
#[cfg_attr(
    any(lacks = "curl", lacks = "docker-registry", lacks = "openssl"),
    ignore
)]
fn a_private_registry_needs_its_certificate_and_the_users_login() {
    let lab = under_namespaces().next().unwrap();
    let (registry, files) = (Registry::start(&lab, true), Files::of("plum"));
    registry.push(&lab, "tea", &files);
    let (host, certificate) = (registry.host.clone(), lab.path("cert.pem"));
    let name = format!("{host}/tea:1");
    pull(&lab, &[&name]).exits(1).warns(&["SSL_CERT_FILE"]);
    let lab = lab.env("SSL_CERT_FILE", certificate.display());
    pull(&lab, &[&name])
        .exits(1)
        .warns(&["401", &format!("docker login {host}")]);

    lab.script(
        "bin/docker-credential-tea",
        r#"read -r host; echo '{"Username":"cook","Secret":"plum"}'"#,
    )
    .write(".docker/config.json", r#"{"credsStore":"tea"}"#);
    let path = lab.path("bin");
    let lab = lab.env("PATH", path.display());
    pull(&lab, &[&format!("{host}/tea:2")])
        .exits(1)
        .warns(&["404", "check the name and the tag"]);
    log_in(&lab, &host, json!({ "auth": LOGIN }));
    assert_eq!(
        pull(&lab, &[&name]).exits(0).stdout,
        format!("{host}/tea@{}\n", digest(files.index()))
    );

    drop(registry);
    let agent = Agent::react().shell().calling([sh("cat /jam")]);
    assert_eq!(
        lab.replayed(&["--image", &name], &agent).results(),
        ["plum"]
    );
    lab.run(&["--image", &name, "--replay=tapes"], &agent)
        .answers("Done.");
}

type Asked = Arc<Mutex<Vec<String>>>;

/// Wants a token, and redirects to its blobs. `meddle` gets each request's head, how often its path
/// was asked for before, and the reply, which it may change.
fn public_registry(meddle: impl Fn(&str, usize, &mut Vec<u8>) + Send + 'static) -> (String, Asked) {
    let (listener, files, asked) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        Files::of("plum"),
        Asked::default(),
    );
    let host = listener.local_addr().unwrap().to_string();
    let given = (host.clone(), Arc::clone(&asked));
    let answer = move |head: &str| {
        let path = head.split(' ').nth(1).unwrap_or_default();
        let last = path.rsplit('/').next().unwrap();
        let from = head
            .split_once("range: bytes=")
            .map(|(_, rest)| rest.split('-').next().unwrap().parse().unwrap());
        let manifest = files
            .manifests
            .iter()
            .map(|it| &it.1[..])
            .find(|it| digest(it) == last);
        match from {
            _ if path.starts_with("/token") => reply("200 OK", br#"{"access_token":"t0"}"#),
            Some(from) if path.starts_with("/store") => reply(
                "206 Part\r\ncontent-range: bytes",
                &files.blobs[last][from..],
            ),
            _ if path.starts_with("/store") => reply("200 OK", &files.blobs[last]),
            _ if !head.contains("Bearer t0") => reply(
                &format!(
                    "401 No\r\nwww-authenticate: Bearer realm=\"http://{host}/token\",service=\"a,b\""
                ),
                b"",
            ),
            _ if path.contains("/blobs/") => {
                reply(&format!("307 Go\r\nlocation: /store/{last}"), b"")
            }
            _ => reply("200 OK", manifest.unwrap_or(files.index())),
        }
    };
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let Ok(mut head) = read_head(&mut client) else {
                continue;
            };
            let length = head
                .split_once("content-length: ")
                .map(|(_, rest)| rest.lines().next().unwrap().parse().unwrap());
            (&client)
                .take(length.unwrap_or(0))
                .read_to_string(&mut head)
                .unwrap();
            let (mut bytes, mut asked) = (answer(&head), asked.lock().unwrap());
            meddle(
                &head,
                asked
                    .iter()
                    .filter(|it| it.lines().next() == head.lines().next())
                    .count(),
                &mut bytes,
            );
            asked.push(head);
            drop(client.write_all(&bytes));
        }
    });
    given
}

fn reply(status: &str, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

#[test]
fn a_pull_outlasts_rate_limits_outages_expired_tokens_and_broken_downloads() {
    let (host, asked) = public_registry(|head, count, bytes| match count {
        0 if head.contains("/manifests/sha") => *bytes = reply("429 Wait\r\nretry-after: 1", b""),
        0 if head.contains("/token") => *bytes = reply("503 Down", b""),
        0 if head.contains("/blobs/") => *bytes = Vec::new(),
        1 if head.contains("/manifests/sha") => {
            let host = head.split_once("host: ").unwrap().1.lines().next().unwrap();
            *bytes = reply(
                &format!("401 No\r\nwww-authenticate: Bearer realm=\"http://{host}/token\""),
                b"",
            );
        }
        0 if head.contains("/store/") => bytes.truncate(bytes.len() - 40),
        _ => {}
    });
    let lab = under_namespaces().next().unwrap();
    let name = format!("{host}/tea");
    log_in(&lab, &host, json!({ "auth": LOGIN }));
    pull(&lab, &[&name]).exits(0);
    assert_eq!(lab.commands(&["--image", &name], &["cat /jam"]), ["plum"]);
    let heads = asked.lock().unwrap().clone();
    let of = |part| Vec::from_iter(heads.iter().filter(|it| it.contains(part)));
    assert_eq!(
        [
            of("GET /token").len(),
            of("GET /store").len(),
            of("range: ").len()
        ],
        [4, 8, 8]
    );
    assert_has(
        of("GET /token")[0],
        &["scope=repository%3Atea%3Apull&service=a%2Cb", LOGIN],
    );
    assert!(
        of("GET /store")
            .iter()
            .all(|it| !it.contains("authorization"))
    );

    log_in(&lab, &host, json!({ "identitytoken": "lasting" }));
    pull(&lab, &[&name]).exits(0);
    let posts =
        |it: &String| it.starts_with("POST /token") && it.ends_with("refresh_token=lasting");
    assert!(asked.lock().unwrap().iter().any(posts));
}

#[test]
fn what_a_registry_gets_wrong_is_named_and_nothing_of_it_is_kept() {
    type Meddling = fn(&mut Vec<u8>);
    let flaws: [(&str, Meddling, &str); 5] = [
        (
            "/store/",
            |it| *it.last_mut().unwrap() ^= 1,
            "does not match its digest",
        ),
        (
            "/manifests/sha",
            |it| *it.last_mut().unwrap() = b' ',
            "does not match its digest",
        ),
        (
            "/manifests/",
            |it| *it = reply("429 Wait\r\nretry-after: 3600", b""),
            "--registry-mirror",
        ),
        (
            "/blobs/",
            |it| *it = reply("307 Go\r\nlocation: http://tea.test/a?signature", b""),
            "led to http://tea.test;",
        ),
        (
            "/blobs/",
            |it| *it = reply("307 Go\r\nlocation: x", b""),
            "redirected over 8",
        ),
    ];
    let lab = Lab::new();
    for (part, spoil, cause) in flaws {
        let (host, _) = public_registry(move |head, _, bytes| {
            if head.contains(part) {
                spoil(bytes);
            }
        });
        pull(&lab, &[&format!("{host}/tea")])
            .exits(1)
            .warns(&[cause]);
    }
    let (host, _) = public_registry(|_, _, _| {});
    pull(&lab, &[&format!("{host}/tea@{}", digest(b""))])
        .exits(1)
        .warns(&["has the digest"]);
    pull(&lab, &["tea", "--registry-mirror=http://tea.test"])
        .exits(2)
        .warns(&["loopback only"]);
    assert_eq!(entries(&lab)[..2], [0, 0]);
}

#[test]
fn a_server_that_a_registry_redirects_to_cannot_ask_for_its_login() {
    let (other, asked) = public_registry(|_, _, _| {});
    let (host, _) = public_registry(move |head, _, bytes| {
        if head.contains("/blobs/") {
            *bytes = reply(
                &format!("307 Go\r\nlocation: http://{other}/v2/tea/blobs/a"),
                b"",
            );
        }
    });
    let lab = Lab::new();
    log_in(&lab, &host, json!({ "auth": LOGIN }));
    pull(&lab, &[&format!("{host}/tea")])
        .exits(1)
        .warns(&["401"]);
    let heads = asked.lock().unwrap().clone();
    assert!(
        heads.len() == 1 && !heads[0].contains("authorization"),
        "{heads:?}"
    );
}

#[test]
fn a_mirror_that_lacks_an_image_leads_to_docker_hub_and_gets_no_login_of_that() {
    let (host, asked) = public_registry(|head, _, bytes| {
        if head.contains("Bearer t0") {
            *bytes = reply("404 No", br#"{"errors":[{"message":"no such tea"}]}"#);
        }
    });
    let lab = Lab::new().env("NEXUS_EVAL_REGISTRY_MIRROR", format!("http://{host}/"));
    log_in(
        &lab,
        "https://index.docker.io/v1/",
        json!({ "auth": LOGIN }),
    );
    pull(&lab, &["tea"]).exits(1).warns(&[
        "(no such tea)",
        "trying Docker Hub",
        "from docker.io: the all_proxy",
    ]);
    assert!(asked.lock().unwrap().iter().all(|it| !it.contains(LOGIN)));
}

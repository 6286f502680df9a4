//! The proxy variables, on the way to a model.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};

use crate::prelude::*;

/// A SOCKS 5 proxy that leads to one server whatever it is asked for, and tells what that was.
fn socks_to(server: SocketAddr) -> (SocketAddr, Receiver<Vec<u8>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (tell, asked)) = (listener.local_addr().unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        let (mut client, _) = listener.accept()?;
        let mut message = [0; 512];
        let _greeting = client.read(&mut message)?;
        client.write_all(&[5, 0])?;
        let length = client.read(&mut message)?;
        drop(tell.send(message[3..length].to_vec()));
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        let mut upstream = TcpStream::connect(server)?;
        let (mut from, mut to) = (upstream.try_clone()?, client.try_clone()?);
        std::thread::spawn(move || io::copy(&mut from, &mut to));
        io::copy(&mut client, &mut upstream)
    });
    (address, asked)
}

#[test]
fn each_variable_serves_its_scheme_unless_the_host_is_exempt() {
    let server = Server::start([Reply::says("Direct.")]);
    let proxy = Server::start([Reply::says("Proxied.")]);
    let own_port = server.address.to_string();
    for (variable, exempt, answer) in [
        ("HTTP_PROXY", "", "Proxied."),
        ("HTTPS_PROXY", "", "Direct."),
        ("all_proxy", "a.test, 127.0.0.1", "Direct."),
        ("http_proxy", "127.0.0.0/8", "Direct."),
        ("http_proxy", "10.0.0.0/8", "Proxied."),
        ("http_proxy", &own_port, "Direct."),
        ("http_proxy", "127.0.0.1:1", "Proxied."),
        ("ALL_PROXY", "*", "Direct."),
    ] {
        let lab = Lab::served_by(&server)
            .env(variable, proxy.address)
            .env("NO_PROXY", exempt);
        lab.run(&[], &Agent::react().live()).answers(answer);
    }
}

#[test]
fn plain_http_names_its_whole_url_and_https_asks_for_a_tunnel() {
    let proxy = Server::start([Wire::Chat.whole(&Said::listing()), Wire::Chat.done()]);
    let lab =
        Lab::served_by(&proxy).env("all_proxy", format!("http://me:p%40ss@{}", proxy.address));
    let lab = lab.env("OPENAI_BASE_URL", "http://models.test/v1");
    lab.replayed(&[], &Wire::Chat.agent(json!({})))
        .answers("Done.");
    for request in proxy.received() {
        assert_eq!(request.target, "http://models.test/v1/chat/completions");
        assert_eq!(request.headers["proxy-authorization"], "Basic bWU6cEBzcw==");
    }

    let agent = Wire::Chat.agent(json!({ "idle_timeout": "1s", "retry": { "max_retries": 0 } }));
    let ran = lab
        .env("OPENAI_BASE_URL", "https://models.test/v1")
        .run(&[], &agent);
    ran.fails("RUN_FAILED", &["models.test:443 (through the proxy"]);
    assert_eq!(proxy.tunnels(), ["models.test:443"]);
}

#[test]
fn socks_is_given_an_address_or_with_an_h_the_name() {
    let server = Server::start([Wire::Chat.stream(&Said::text("Done."))]);
    for (scheme, host, expected) in [
        ("socks5", "127.0.0.1", &b"\x01\x7f\0\0\x01\0\x09"[..]),
        ("socks5h", "models.test", b"\x03\x0bmodels.test\0\x09"),
    ] {
        let (proxy, asked) = socks_to(server.address);
        let lab = Lab::served_by(&server).env("ALL_PROXY", format!("{scheme}://{proxy}"));
        let lab = lab.env("OPENAI_BASE_URL", format!("http://{host}:9/v1"));
        lab.replayed(&[], &Agent::react().live()).answers("Done.");
        assert_eq!(asked.try_recv().unwrap(), expected);
    }
}

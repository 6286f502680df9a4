//! A machine of a test's own, with a small internet beside it. It needs root. Nothing that is done in
//! it shows on the real one, and no packet can leave.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{fs, io, thread};

use rustix::thread::UnshareFlags;

use crate::lab::USER_WITH_RANGE;

/// The other host's addresses.
pub const PUBLIC: &str = "203.0.113.7";
pub const PRIVATE: &str = "10.77.0.7";
/// This host's own, which looks public.
pub const OWN: &str = "203.0.113.1";
const NAMES: &str =
    "127.0.0.1 localhost home.test\n203.0.113.7 tea.test jam.test\n10.77.0.7 sly.test\n";

pub struct Machine {
    outside: fs::File,
    /// What the other host's name server was sent.
    pub queries: Arc<Mutex<Vec<u8>>>,
}

/// Runs the test on a thread that has its own mounts and network, as has all that it starts.
///
/// Any user may open the tun device there. On the other host, TCP port 7000 says `plum`, TCP port 7001
/// and UDP port 7000 echo, and the name server knows no name.
pub fn own(test: impl FnOnce(&Machine) + Send) {
    let run = || {
        unshare(UnshareFlags::FS | UnshareFlags::NEWNS | UnshareFlags::NEWNET);
        let outside = thread::spawn(|| {
            unshare(UnshareFlags::NEWNET);
            fs::File::open("/proc/thread-self/ns/net").unwrap()
        });
        let (outside, queries) = (outside.join().unwrap(), Arc::default());
        let machine = Machine { outside, queries };
        machine.wire();
        machine.start_servers();
        test(&machine);
    };
    thread::scope(|scope| scope.spawn(run).join())
        .unwrap_or_else(|it| std::panic::resume_unwind(it));
}

fn unshare(flags: UnshareFlags) {
    // SAFETY: the descriptors stay shared with the other threads, which is all that the call asks.
    unsafe { rustix::thread::unshare_unsafe(flags) }.unwrap();
}

#[track_caller]
fn sh(script: &str) {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// Gives each connection to `talk`, on a thread of its own.
pub fn serve(address: &str, talk: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) {
    let (listener, talk) = (TcpListener::bind(address).unwrap(), Arc::new(talk));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let talk = Arc::clone(&talk);
            thread::spawn(move || talk(client));
        }
    });
}

/// Reads up to the end of an HTTP head.
pub fn read_head(client: &mut TcpStream) -> io::Result<String> {
    let (mut head, mut byte) = (String::new(), [0]);
    while !head.ends_with("\r\n\r\n") {
        client.read_exact(&mut byte)?;
        head.push(byte[0].into());
    }
    Ok(head)
}

fn answer_udp(port: u16, change: impl Fn(&mut [u8]) + Send + 'static) {
    let socket = UdpSocket::bind(SocketAddr::new(PUBLIC.parse().unwrap(), port)).unwrap();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok((length, peer)) = socket.recv_from(&mut buffer) {
            change(&mut buffer[..length]);
            drop(socket.send_to(&buffer[..length], peer));
        }
    });
}

impl Machine {
    /// Does `work` on the other host. What it starts stays there.
    pub fn outside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let run = || {
            rustix::thread::move_into_link_name_space(self.outside.as_fd(), None).unwrap();
            work()
        };
        thread::scope(|scope| scope.spawn(run).join()).unwrap()
    }

    /// As in a container that was not given the device.
    pub fn remove_tun(&self) {
        fs::remove_file("/dev/net/tun").unwrap();
    }

    fn wire(&self) {
        let (pid, id) = (std::process::id(), USER_WITH_RANGE);
        let outside = std::os::fd::AsRawFd::as_raw_fd(&self.outside);
        sh(&format!(
            "mount --make-rprivate /; mount -t tmpfs -o mode=755 none /dev/net; cd /dev/net
            mknod -m 666 tun c 10 200
            printf '{NAMES}' > hosts; echo nameserver {PUBLIC} > resolv.conf
            {{ cat /etc/passwd; echo ranger:x:{id}:{id}::/:/bin/sh; }} > passwd
            echo ranger:3000000:65536 | tee subuid > subgid
            printf 'passwd: files\\ngroup: files\\nhosts: files dns\\n' > nsswitch.conf
            for name in hosts nsswitch.conf resolv.conf passwd subuid subgid; do
                chmod 644 $name; mount --bind $name /etc/$name
            done
            ip link set lo up; ip link add near type veth peer name far netns /proc/{pid}/fd/{outside}
            ip address add {OWN}/24 dev near; ip address add 10.77.0.1/24 dev near; ip link set near up"
        ));
        let there = format!(
            "ip address add {PUBLIC}/24 dev far; ip address add {PRIVATE}/24 dev far; ip link set far up; ip link set lo up"
        );
        self.outside(|| sh(&there));
    }

    fn start_servers(&self) {
        let queries = Arc::clone(&self.queries);
        self.outside(|| {
            serve("0.0.0.0:7000", |mut client| client.write_all(b"plum"));
            serve("0.0.0.0:7001", |client| {
                io::copy(&mut &client, &mut &client).map(drop)
            });
            answer_udp(7000, |_| {});
            answer_udp(53, move |query| {
                queries.lock().unwrap().extend(&*query);
                // A reply, with the code for no such name.
                query[2..4].copy_from_slice(&[0x85, 0x83]);
            });
        });
    }
}

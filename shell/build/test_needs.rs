//! Tells the tests what this machine lacks, so that one which cannot run shows as ignored.

use std::path::Path;
use std::process::Command;

const PROGRAMS: &str = "apt-get buildah curl docker-registry dpkg-deb gcc git ip javac make mvn newuidmap node openssl pdfinfo \
                        pdftotext perl ping pip3 python3 tmux umoci";
/// Confined commands look only in the system's folders.
const FOLDERS: [&str; 2] = ["/usr/local/bin", "/usr/bin"];

/// Sets `cfg(lacks = "NAME")` for each missing program, and for `root`.
pub fn declare() {
    let user = Command::new("id").arg("-u").output();
    for name in PROGRAMS.split(' ').chain(["root"]) {
        let has = match name {
            "root" => user.as_ref().is_ok_and(|id| id.stdout == b"0\n"),
            _ => FOLDERS.iter().any(|it| Path::new(it).join(name).exists()),
        };
        println!("cargo::rustc-check-cfg=cfg(lacks, values({name:?}))");
        if !has {
            println!("cargo::rustc-cfg=lacks={name:?}");
        }
    }
}

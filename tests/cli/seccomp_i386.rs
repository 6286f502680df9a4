//! A 32-bit program runs under namespaces, and meets the same rules as any other.

use std::os::unix::fs::PermissionsExt;

use libc::{AF_INET, AF_UNIX, AF_VSOCK, EPERM, SOCK_RAW, SOCK_STREAM};

use crate::image::{Image, Layer};
use crate::prelude::*;

const BASE: i32 = 0x0804_8000;
/// Where a program's data lies: after its headers.
const DATA: i32 = BASE + 84;
const SOCKETCALL: i32 = 102;

/// Makes one call, and exits with its errno, or 0.
fn program(call: &[i32], data: &[i32]) -> Vec<u8> {
    let words = |words: &[i32]| Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes()));
    // `mov` into eax, ebx, ecx, edx, esi and edi.
    let moves = [0xB8, 0xBB, 0xB9, 0xBA, 0xBE, 0xBF].iter().zip(call);
    let mut code =
        Vec::from_iter(moves.flat_map(|(op, value)| [vec![*op], words(&[*value])].concat()));
    // int 0x80; xor ebx, ebx; test eax, eax; jns +2; sub ebx, eax; mov eax, 1; int 0x80
    code.extend(b"\xCD\x80\x31\xDB\x85\xC0\x79\x02\x29\xC3\xB8\x01\0\0\0\xCD\x80");
    let entry = DATA + 4 * data.len() as i32;
    let size = entry - BASE + code.len() as i32;
    let header = [
        0x464C_457F,
        0x0001_0101,
        0,
        0,
        0x0003_0002,
        1,
        entry,
        52,
        0,
        0,
        0x0020_0034,
        1,
        0,
    ];
    [
        words(&header),
        words(&[1, 0, BASE, BASE, size, size, 7, 4096]),
        words(data),
        code,
    ]
    .concat()
}

#[test]
fn each_refused_call_is_refused_and_sockets_are_checked() {
    let refused = [
        21, 103, 286, 287, 288, 310, 336, 338, 346, 357, 374, 425, 426, 427, 438,
    ];
    // The arguments are invalid, so a call that got through would fail in another way.
    let mut table =
        Vec::from_iter(refused.map(|number| (program(&[number, -1, -1, -1], &[]), EPERM)));
    let by_socketcall =
        |call, family, kind| program(&[SOCKETCALL, call, DATA], &[family, kind, 0, DATA]);
    table.extend([
        (program(&[20], &[]), 0),
        (
            program(&[120, libc::CLONE_NEWUSER | libc::CLONE_FS], &[]),
            EPERM,
        ),
        (program(&[340, 1, -1], &[]), EPERM),
        (program(&[435], &[]), libc::ENOSYS),
        (program(&[359, AF_INET, SOCK_STREAM], &[]), 0),
        (program(&[359, AF_VSOCK, -1], &[]), EPERM),
        (program(&[360, AF_INET, SOCK_STREAM], &[]), EPERM),
        (by_socketcall(1, AF_VSOCK, SOCK_STREAM), EPERM),
        (by_socketcall(1, AF_INET, SOCK_RAW), EPERM),
        (by_socketcall(8, AF_INET, SOCK_STREAM), EPERM),
    ]);
    let in_image = [
        by_socketcall(1, AF_INET, SOCK_STREAM),
        by_socketcall(8, AF_UNIX, SOCK_STREAM),
    ];
    for lab in under_namespaces() {
        Image::of([Layer::default()]).write(&lab, "image");
        let programs = table.iter().map(|(program, _)| program).chain(&in_image);
        for (number, program) in programs.enumerate() {
            let name = format!("probes/{number:02}");
            lab.write(&name, program);
            std::fs::set_permissions(lab.path(name), PermissionsExt::from_mode(0o755)).unwrap();
        }
        if std::process::Command::new("sh")
            .args(["-c", "probes/15"])
            .current_dir(lab.path(""))
            .status()
            .unwrap()
            .code()
            != Some(0)
        {
            return eprintln!("this kernel runs no 32-bit program");
        }
        for (flags, last) in [
            (&["--workspace=probes"][..], EPERM),
            (&["--workspace=probes", "--image=image"], 0),
        ] {
            let printed = lab.commands(flags, &["for probe in ./*; do $probe; echo $?; done"]);
            let errnos = Vec::from_iter(printed[0].lines().map(|it| it.parse::<i32>().unwrap()));
            assert_eq!(
                errnos,
                Vec::from_iter(table.iter().map(|(_, errno)| *errno).chain([last; 2]))
            );
        }
    }
}

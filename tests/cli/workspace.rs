//! The workspace under each tier: copied if it is small, copy-on-write if it is large, and kept whole.

use std::os::unix::fs::MetadataExt;

use crate::prelude::*;

/// Enough for an overlay.
const MANY: usize = 300;

fn fill(lab: &Lab, files: usize) {
    lab.write("project/jam", "plum\n").write("project/gone", "");
    for number in 0..files {
        lab.write(&format!("project/many/{number}"), "x");
    }
}

#[test]
fn it_is_at_the_workdir_and_at_its_own_path_and_the_original_never_changes() {
    for (lab, files) in under_namespaces().flat_map(|lab| {
        let lab = std::rc::Rc::new(lab);
        [(lab.clone(), 1), (lab, MANY)]
    }) {
        fill(&lab, files);
        let line = format!(
            "pwd; echo fig > jam; rm -r many; cat {}/jam; stat -fc %T . | grep -c overlay || true",
            lab.path("project").display()
        );
        let overlays = u8::from(files == MANY);
        assert_eq!(
            lab.commands(&["--workspace=project", "--workdir=/srv/app"], &[&line]),
            [format!("/srv/app\nfig\n{overlays}\n")]
        );
        assert_eq!(
            (
                lab.read("project/jam").as_str(),
                lab.list("project/many").len()
            ),
            ("plum\n", files)
        );
    }
}

#[test]
fn a_large_one_hides_recordings_too() {
    for lab in under_namespaces() {
        fill(&lab, MANY);
        lab.write("project/deep/tapes/old", "")
            .write("project/deep/seen", "");
        assert_eq!(
            lab.commands(
                &["--workspace=project", "--record=project/deep/tapes"],
                &["ls deep"]
            ),
            ["seen\n"]
        );
    }
}

#[test]
fn a_kept_session_holds_the_whole_final_workspace() {
    let edit = "echo fig >> jam; rm gone; touch new; ln new twin; ln -s /etc link; mkdir shut; echo in > shut/a; chmod 0 shut/a shut; truncate -s 4G holes; touch -d @86400 old";
    for lab in under_each_tier() {
        fill(&lab, MANY);
        for (timeout, last) in [("--timeout=60s", "true"), ("--timeout=3s", "sleep 60")] {
            let (ran, _) = lab.journaled(
                &["--workspace=project", timeout],
                &Agent::react().shell().calling([sh(edit), sh(last)]),
            );
            assert_eq!(ran.is_quiet().results()[0], "");
            let files = format!("kept/{}/files", ran.session_id());
            let of = |name: &str| lab.path(&files).join(name).symlink_metadata();
            assert_eq!(
                (
                    lab.read(format!("{files}/jam")).as_str(),
                    lab.list(&format!("{files}/many")).len()
                ),
                ("plum\nfig\n", MANY)
            );
            assert!(of("gone").is_err() && of("link").unwrap().is_symlink());
            assert_eq!(
                (
                    of("twin").unwrap().nlink(),
                    of("shut").unwrap().mode() & 0o777,
                    of("old").unwrap().mtime()
                ),
                (2, 0, 86_400)
            );
            assert_eq!(
                (of("holes").unwrap().len(), of("holes").unwrap().blocks()),
                (4 << 30, 0)
            );
            std::process::Command::new("chmod")
                .args(["-R", "u+rwX"])
                .arg(lab.path(&files))
                .status()
                .unwrap();
            assert_eq!(lab.read(format!("{files}/shut/a")), "in\n");
        }
    }
}

#[test]
fn a_kept_session_holds_it_though_no_tool_ran() {
    let lab = Lab::new();
    fill(&lab, 1);
    let (ran, _) = lab.journaled(&["--workspace=project"], &Agent::react().calling([]));
    assert_eq!(
        lab.read(format!("kept/{}/files/jam", ran.session_id())),
        "plum\n"
    );
}

#[test]
#[cfg_attr(lacks = "root", ignore)]
fn another_users_large_folder_can_be_changed() {
    let lab = under_namespaces().find(Lab::runs_as_root).unwrap();
    fill(&lab, MANY);
    std::os::unix::fs::chown(lab.path("project/jam"), Some(1234), Some(1234)).unwrap();
    assert_eq!(
        lab.commands(&["--workspace=project"], &["echo fig >> jam; cat jam"]),
        ["plum\nfig\n"]
    );
}

#[test]
fn a_grant_inside_it_shows_the_original_and_leaves_the_copy_free() {
    for lab in under_each_tier() {
        fill(&lab, 1);
        let line = format!(
            "sed -i s/plum/fig/ jam; rm many/0; cat jam {0}/jam {0}/many/0",
            lab.path("project").display()
        );
        assert_eq!(
            lab.commands(
                &[
                    "--workspace=project",
                    "--allow-read=project/jam",
                    "--allow-read=project/many"
                ],
                &[&line]
            ),
            ["fig\nplum\nx"]
        );
    }
}

#[test]
#[cfg_attr(lacks = "git", ignore)]
fn a_large_ones_folders_can_be_renamed_whether_or_not_it_is_copied() {
    for lab in under_namespaces() {
        fill(&lab, MANY);
        lab.write("project/many/deep/er", "y")
            .sh("cd project; git init -q; git add .; git commit -qm jam");
        let line = "git mv many more && git status --short | grep -c ^R; cat more/deep/er; stat -fc %T . | grep -c overlay; ls -A";
        for (flags, overlays) in [(&[][..], 1), (&["--copy-workspace"], 0)] {
            assert_eq!(
                lab.commands(&[&["--workspace=project"], flags].concat(), &[line]),
                [format!("301\ny{overlays}\n.git\ngone\njam\nmore\n")]
            );
        }
        assert_eq!(lab.list("project/many").len(), MANY + 1);
    }
}

//! Which files a response's `changes` hold: what git would add, and sources before build output.

use crate::prelude::*;

const GIT: &str =
    "export HOME=/nowhere; alias git='git -c user.name=a -c user.email=a@example.com'\n";

fn changes(lab: &Lab, work: &str) -> Value {
    let agent = Agent::react().shell().calling([sh(work)]);
    let ran = lab.inspect(&[], &agent.request_with(json!({ "workspace": "project" })));
    assert!(!ran.exits(0).results().concat().contains("ERROR"), "{ran}");
    ran.response()["changes"].take()
}

fn files(changes: &Value) -> Vec<&str> {
    let files = changes["files"].as_array().unwrap().iter();
    let mut files: Vec<_> = files.map(|it| it.as_str().unwrap()).collect();
    files.sort_unstable();
    files
}

const RULES: &str = r"mkdir -p project/src/deep project/build project/docs/build; cd project
    printf '\357\273\277*.o\r\n/build/\n!build/back\n*.log\n!keep.log\nsrc/**/gen\n{a,b}\n[[:digit:]].tmp\nspace\\ \n\\#hash\nonly-folder/\n' > .gitignore
    printf '!here.o\n/top\n' > src/.gitignore
    for file in src/a.c build/tracked build/gone src/forced.o docs/build/a; do echo old > $file; done
";
const WORK: &str = r##"for file in src/a.c build/tracked src/forced.o src/stale.o build/new build/back docs/build/new x.log keep.log src/here.o \
        src/deep/here.o here.o src/top src/deep/top src/deep/gen a '{a,b}' 1.tmp 'space ' '#hash' only-folder private added.o later; do echo new >> "$file"; done
    rm build/gone build/stale; echo later >> .gitignore; git add -f added.o"##;

#[test]
#[cfg_attr(lacks = "git", ignore)]
fn the_files_are_those_that_git_would_add() {
    let setups = [
        "git init -q",
        "git init -q --object-format=sha256",
        "git init -q; git config index.version 4",
    ];
    for (lab, init) in under_each_tier()
        .chain([Lab::new(), Lab::new()])
        .zip(setups)
    {
        lab.sh(&format!(
            "{GIT}{RULES}{init}; echo private >> .git/info/exclude; git add -Af; git commit -qm first; echo old | tee src/stale.o > build/stale
            cp -a . ../twin; cd ../twin; {WORK}; git add -A; git diff --cached --name-only --no-renames -z > ../expected"
        ));
        let (changes, expected) = (changes(&lab, WORK), lab.read("expected"));
        assert_eq!(
            files(&changes),
            Vec::from_iter(expected.split_terminator('\0')),
            "{init}"
        );
        assert!(
            changes["complete"] == true
                && expected.contains("build/tracked")
                && !expected.contains("stale")
        );
    }
}

#[test]
#[cfg_attr(lacks = "git", ignore)]
fn a_worktrees_patch_applies_to_a_clean_clone_whatever_its_hash() {
    for (lab, hash) in under_each_tier()
        .chain([Lab::new()])
        .zip(["sha256", "sha1"])
    {
        lab.sh(&format!(
            "{GIT}git init -q --object-format={hash} main; cd main; echo 1 > a.c; git add .; git commit -qm first
            echo '*.o' >> .git/info/exclude; git clone -q . ../clone; git worktree add -q ../project; echo 1 > ../project/a.o"
        ));
        let changes = changes(&lab, r"echo 2 | tee a.c a.o; printf '\0' > bin");
        assert_eq!(files(&changes), ["a.c", "bin"]);
        lab.write("patch", changes["diff"].as_str().unwrap());
        lab.sh("chown -R $(id -u) clone && cd clone && git apply ../patch");
        assert_eq!(lab.read("clone/bin"), "\0");
    }
}

#[test]
fn with_no_index_only_new_files_are_ignored() {
    let lab = Lab::new();
    lab.write(
        "project/.gitignore",
        "*.o\n".to_owned() + &"**/".repeat(60) + "x",
    )
    .write("project/old.o", "")
    .write("project/inner/.git", "gitdir: ../.git/modules/inner");
    let work =
        "echo a | tee old.o new.o inner/new.o; mkdir jam.egg-info; touch jam.egg-info/PKG-INFO";
    assert_eq!(files(&changes(&lab, work)), ["inner/new.o", "old.o"]);
}

#[test]
fn build_output_that_nothing_ignores_does_not_crowd_out_a_source() {
    let lab = Lab::new();
    lab.write("project/src/old.c", "");
    let sources =
        "seq 9999 | tee src/old.c src/new.c; mkdir -p zeta/src; seq 9999 > zeta/src/new.c";
    for output in [
        "mkdir a; cd a; seq 10050 | xargs touch",
        "cd src; seq -f %g.o 10050 | xargs touch",
        "mkdir zeta/build; cd zeta/build; seq -f %g.c 10050 | xargs touch",
        "cd zeta; for n in $(seq 200); do seq 9000 > $n.c; done",
        "for n in $(seq 200); do seq 9000 > $n.map; done",
    ] {
        let changes = changes(&lab, &format!("{sources}; {output}"));
        assert_has(
            changes["diff"].as_str().unwrap(),
            &["b/src/old.c", "b/src/new.c", "b/zeta/src/new.c"],
        );
        assert_eq!(changes["complete"], false);
    }
}

#[test]
fn a_reports_diff_shows_ignored_files_last() {
    let lab = Lab::new();
    let agent = Agent::react()
        .shell()
        .calling([sh("echo a > .gitignore; echo hidden > a; echo seen > b")]);
    lab.case(
        "a",
        &agent,
        &["Count."],
        json!({ "deterministic": [{ "kind": "command", "run": "test -f a" }] }),
    );
    lab.grade(&["--live"]).0.exits(0);
    let page = lab.last_report("report.html");
    assert!(page.find("+seen").unwrap() < page.find("+hidden").unwrap());
}

//! Real programs, in each tier that can hold them.

use crate::prelude::*;

/// The output of a line that must succeed, in a workspace of these files.
#[track_caller]
fn output(lab: &Lab, files: &[(&str, &str)], line: &str) -> String {
    lab.write("project/.keep", "");
    for (name, content) in files {
        lab.write(&format!("project/{name}"), content);
    }
    let agent = Agent::react()
        .with("tool.shell", json!({ "timeout": "2m" }))
        .calling([sh(format!("{{ {line}\n}} 2>log || tail -c 600 log"))]);
    lab.run(&["--workspace=project", "--timeout=3m"], &agent)
        .answers("Done.")
        .results()
        .remove(0)
}

macro_rules! toolchains {
    ($($name:ident: $labs:ident, $program:literal, $files:expr, $line:expr => $printed:expr;)*) => {$(
        #[test]
        #[cfg_attr(lacks = $program, ignore)]
        fn $name() {
            for lab in $labs() {
                assert_eq!(output(&lab, &$files, $line), $printed);
            }
        }
    )*};
}

const ASYNC: &str = "
import asyncio, subprocess, tempfile
async def main():
    child = await asyncio.create_subprocess_exec('echo', 'async', stdout=subprocess.PIPE)
    await asyncio.to_thread(print, (await child.communicate())[0].decode().strip())
asyncio.run(main())
tempfile.TemporaryFile().close()
print(subprocess.run(['true'], start_new_session=True).returncode)";
const POOL: &str = "
import multiprocessing
with multiprocessing.Pool(2) as pool, multiprocessing.Manager() as manager:
    print(manager.list(pool.map(abs, [-1, -2])))";
const WHEEL: &str = "
import zipfile
with zipfile.ZipFile('jam-1-py3-none-any.whl', 'w') as wheel:
    wheel.writestr('jam.py', 'print(\"plum\")')
    for name, text in [('METADATA', 'Name: jam\\nVersion: 1'), ('WHEEL', 'Wheel-Version: 1.0'), ('RECORD', '')]:
        wheel.writestr('jam-1.dist-info/' + name, text)";
const JAVA: &str = "class T { public static void main(String[] a) throws Exception { System.out.println(java.io.File.createTempFile(\"jam\", null).delete()); } }";
const POM: &str = "<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>b</artifactId><version>1</version></project>";
const TMUX: &str =
    "tmux new -d 'read name; echo hello $name; sleep 60' && tmux send-keys plum Enter
until tmux capture-pane -p | grep hello; do sleep 0.05; done";

toolchains! {
    git: under_each_tier, "git", [("a", "")],
        "git init -q && git add a && git -c user.name=n -c user.email=n@example.com commit -qm first && git log --format=%s" => "first\n";
    make_and_tar: under_each_tier, "make", [("Makefile", "b: a\n\t@cp -p a b && chmod +x b && tar cf t b && rm b && tar xf t\n"), ("a", "echo built")],
        "make && ./b && make -q" => "built\n";
    python: under_each_tier, "python3", [("a.py", ASYNC)], "python3 a.py" => "async\n0\n";
    multiprocessing: under_namespaces, "python3", [("a.py", POOL)], "python3 a.py" => "[1, 2]\n";
    pip: under_each_tier, "pip3", [("a.py", WHEEL)], "python3 a.py && pip3 install -q --no-index --target lib *.whl && python3 lib/jam.py" => "plum\n";
    node: under_each_tier, "node", [("a.js", "new WebAssembly.Memory({ initial: 1 }); console.log(`${require('child_process').execSync('echo plum')}`.trim())")],
        "node a.js" => "plum\n";
    java: under_each_tier, "javac", [("T.java", JAVA)], "java T.java" => "true\n";
    maven: under_each_tier, "mvn", [("pom.xml", POM)], "mvn -o -q validate >&2 && echo valid" => "valid\n";
    address_sanitizer: under_each_tier, "gcc", [("a.c", "int main(void) { return 0; }")], "gcc -fsanitize=address a.c && ./a.out && echo clean" => "clean\n";
    tmux: under_namespaces, "tmux", [], TMUX => "hello plum\n";
}

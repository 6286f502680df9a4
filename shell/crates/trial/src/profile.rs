//! The variables that an image's shell start-up files set. Harbor's agents work in a login shell, and
//! images such as SWE-bench's activate their project's Python there.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use nexus_environment::{Container, commands};
use nexus_record::effects::commands::Shell;

/// Prints the variables, an empty one, and then the variables of an interactive login shell.
const SCRIPT: &str = r#"exec 3>&1 >/dev/null 2>&1
show='for name in $(compgen -e); do printf "%s=%s\0" "$name" "${!name}"; done >&3'
eval "$show"; printf '\0' >&3
"$BASH" -lc 'exec "$BASH" -ic "$0"' "$show""#;
const TIMEOUT: Duration = Duration::from_secs(30);
/// Each shell sets these for itself.
const NOT_TAKEN: [&str; 5] = ["OLDPWD", "PS1", "PWD", "SHLVL", "_"];
const SYSTEM_FOLDERS: [&str; 6] = [
    "/bin",
    "/sbin",
    "/usr/bin",
    "/usr/sbin",
    "/usr/local/bin",
    "/usr/local/sbin",
];

/// Gives them to this phase's commands. Files that fail or hang give none.
pub fn read(container: &mut Container) -> Result<()> {
    let printed = commands::run(container, Shell::Bash, SCRIPT, TIMEOUT)?.stdout;
    let (before, after) = printed.split_once("\0\0").unwrap_or_default();
    let [before, after] = [before, after]
        .map(|text| BTreeMap::from_iter(text.split('\0').filter_map(|it| it.split_once('='))));
    let changed = after.into_iter().filter_map(|(name, value)| {
        let value = match before.get(name) {
            old if old == Some(&value) || NOT_TAKEN.contains(&name) => return None,
            Some(old) if name == "PATH" => merged_path(old, value),
            _ => value.to_owned(),
        };
        Some((name.to_owned(), value))
    });
    container.export(changed.collect());
    Ok(())
}

/// Debian's `/etc/profile` drops the image's own folders, which the tests will have. So those stay,
/// behind whatever the files put before `/usr/bin`.
fn merged_path(of_image: &str, of_login: &str) -> String {
    if of_image
        .split(':')
        .all(|own| of_login.split(':').any(|it| it == own))
    {
        return of_login.to_owned();
    }
    let front = of_login.split(':').take_while(|it| *it != "/usr/bin");
    let front = front.filter(|it| !SYSTEM_FOLDERS.contains(it));
    let mut folders = Vec::new();
    for folder in front.chain(of_image.split(':')).chain(of_login.split(':')) {
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders.join(":")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_files_put_first_comes_first_and_the_images_folders_stay() {
        for (of_login, merged) in [
            (
                "/usr/local/bin:/new:/venv:/usr/bin",
                "/usr/local/bin:/new:/venv:/usr/bin",
            ),
            (
                "/usr/local/bin:/new:/usr/bin:/games",
                "/new:/venv:/usr/bin:/usr/local/bin:/games",
            ),
        ] {
            assert_eq!(merged_path("/venv:/usr/bin", of_login), merged);
        }
    }
}

//! From an image's `User` to ids, by the image's own `/etc/passwd` and `/etc/group`.

use anyhow::{Context, Result};
use nexus_base::text;
use serde::{Deserialize, Serialize};

use crate::tree::Tree;

const MAX_TABLE_BYTES: usize = 8 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: String,
}

/// A line of either file.
struct Row<'a> {
    name: &'a str,
    id: u32,
    rest: Vec<&'a str>,
}

fn rows(table: &str) -> impl Iterator<Item = Row<'_>> {
    table.lines().filter_map(|line| {
        let mut fields = line.split(':');
        Some(Row {
            name: fields.next()?,
            id: fields.nth(1)?.parse().ok()?,
            rest: fields.collect(),
        })
    })
}

fn id_of(name: &str, table: &str, file: &str) -> Result<u32> {
    let id = name
        .parse()
        .ok()
        .or_else(|| Some(rows(table).find(|row| row.name == name)?.id));
    id.with_context(|| format!("the image's {file} lacks {name:?}"))
}

impl Account {
    /// Finds an image's user. `setting` is empty, `USER` or `USER:GROUP`, each a name or a number.
    pub(super) fn find(setting: &str, tree: &Tree) -> Result<Self> {
        let read = |path| {
            tree.open(path)
                .and_then(|file| text::read(file, MAX_TABLE_BYTES).ok())
                .unwrap_or_default()
        };
        let (users, groups) = (read("/etc/passwd"), read("/etc/group"));
        let (user, group) = setting.split_once(':').unwrap_or((setting, ""));
        let uid = if matches!(user, "" | "root") {
            0
        } else {
            id_of(user, &users, "/etc/passwd")?
        };
        // Two names may share an id.
        let row = rows(&users).find(|row| row.name == user && row.id == uid);
        let row = row.or_else(|| rows(&users).find(|row| row.id == uid));
        let field = |index: usize| row.as_ref()?.rest.get(index).copied();

        let usual_home = if uid == 0 { "/root" } else { "/" };
        let mut account = Self {
            uid,
            gid: field(0).and_then(|gid| gid.parse().ok()).unwrap_or(0),
            groups: Vec::new(),
            home: field(2).unwrap_or(usual_home).to_owned(),
        };
        if !group.is_empty() {
            account.gid = id_of(group, &groups, "/etc/group")?;
        } else if let Some(user) = &row {
            let has_user = |group: &Row| {
                let members = group.rest.first();
                members.is_some_and(|members| members.split(',').any(|member| member == user.name))
            };
            account.groups = rows(&groups)
                .filter(has_user)
                .map(|group| group.id)
                .collect();
        }
        Ok(account)
    }
}

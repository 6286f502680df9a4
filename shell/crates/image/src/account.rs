//! From an image's `User` to ids, by the image's own `/etc/passwd` and `/etc/group`.

use std::fs::File;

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

/// An image's `/etc/passwd` and `/etc/group`.
#[derive(Serialize, Deserialize)]
pub struct Accounts {
    users: String,
    groups: String,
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

impl Accounts {
    pub(crate) fn of(tree: &Tree) -> Self {
        let read = |path: &str| {
            let file = File::open(tree.file_on_host(path.as_ref())?).ok()?;
            text::read(file, MAX_TABLE_BYTES).ok()
        };
        Self {
            users: read("/etc/passwd").unwrap_or_default(),
            groups: read("/etc/group").unwrap_or_default(),
        }
    }

    /// Finds a user. `setting` is empty, `USER` or `USER:GROUP`, each a name or a number.
    pub fn find(&self, setting: &str) -> Result<Account> {
        let Self { users, groups } = self;
        let (user, group) = setting.split_once(':').unwrap_or((setting, ""));
        let uid = if matches!(user, "" | "root") {
            0
        } else {
            id_of(user, users, "/etc/passwd")?
        };
        // Two names may share an id.
        let row = rows(users).find(|row| row.name == user && row.id == uid);
        let row = row.or_else(|| rows(users).find(|row| row.id == uid));
        let field = |index: usize| row.as_ref()?.rest.get(index).copied();

        let usual_home = if uid == 0 { "/root" } else { "/" };
        let mut account = Account {
            uid,
            gid: field(0).and_then(|gid| gid.parse().ok()).unwrap_or(0),
            groups: Vec::new(),
            home: field(2).unwrap_or(usual_home).to_owned(),
        };
        if !group.is_empty() {
            account.gid = id_of(group, groups, "/etc/group")?;
        } else if let Some(user) = &row {
            let has_user = |group: &Row| {
                let members = group.rest.first();
                members.is_some_and(|members| members.split(',').any(|member| member == user.name))
            };
            account.groups = rows(groups)
                .filter(has_user)
                .map(|group| group.id)
                .collect();
        }
        Ok(account)
    }
}

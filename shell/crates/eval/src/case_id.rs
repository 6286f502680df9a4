//! Which texts may name a case, whose id is also a path.

/// One folder's name, which cannot reach outside the cases folder.
pub fn case_id(text: &str) -> Result<String, &'static str> {
    let name = text.trim_end_matches('/');
    let plain = !name.is_empty() && !name.starts_with(['.', '_']) && !name.contains('/');
    plain.then(|| name.to_owned()).ok_or(
        "give one folder name that starts with neither `.` nor `_`; the folder above it is --cases-dir",
    )
}

/// The id of a case that may lie in nested folders.
pub fn case_path(text: &str) -> Result<String, &'static str> {
    let path = text.trim_end_matches('/');
    let is_plain = path.split('/').all(|name| case_id(name).is_ok());
    is_plain
        .then(|| path.to_owned())
        .ok_or("give a path in --cases-dir, in which no folder name starts with `.` or `_`")
}

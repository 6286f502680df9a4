//! The text of a request's config.

use std::fs::File;

use nexus_base::{Cause, Deadline, Failure, paths, text};
use nexus_record::wire::MAX_CONFIG_BYTES;

pub fn unloadable(cause: &str) -> Failure {
    Failure::new(Cause::ConfigLoad, format!("config load: {cause}"))
}

pub fn inline_config(text: &str) -> Result<String, Failure> {
    if text.len() > MAX_CONFIG_BYTES {
        let excess = text::over(MAX_CONFIG_BYTES);
        return Err(unloadable(&format!("config_inline is {excess}")));
    }
    Ok(text::unix_lines(text))
}

pub fn read_config(name: &str, deadline: &Deadline) -> Result<String, Failure> {
    let path = paths::expand_home(name);
    let is_regular = path.is_file();
    let read = move || text::read(File::open(path)?, MAX_CONFIG_BYTES);
    // Opening a pipe blocks until someone writes to it.
    let read = if is_regular {
        read()
    } else {
        deadline.race(read)?
    };
    read.map(|text| text::unix_lines(&text)).or_else(|error| {
        let what = format!("cannot read {name}");
        Failure::check_host(&what, &error)?;
        Err(unloadable(&format!("{what}: {error}")))
    })
}

//! The effects on files and folders. The container decides what a path means. Only regular files are
//! used, because commands plant pipes.

mod access;
mod editing;
mod granted;
mod near_miss;
mod reading;
mod search;
mod splice;

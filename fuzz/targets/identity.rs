//! `identity.toml`, changed at will. Opening must refuse it, or find what was written.

#![no_main]

use halfpipe::storage::{Directory, FORMAT};
use halfpipe_fuzz::draw::Draw;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let checksum = crc32c::crc32c(format!("{FORMAT} 7 3").as_bytes());
    let mut text = format!("format = {FORMAT}\nid = 7\nshards = 3\nchecksum = {checksum}\n").into_bytes();
    Draw(bytes).rewrite(&mut text);
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("identity.toml"), text).unwrap();
    match Directory::open(folder.path(), 1) {
        Ok(directory) => assert!(!directory.is_new() && directory.shards() == 3),
        Err(error) => assert!(!bytes.is_empty(), "{error}"),
    }
});

//! Reading a secret from a file, so that every way of saving it gives the same bytes.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const LONGEST_FILE: usize = 1 << 20;

/// Without a byte-order mark or the ASCII white space around it, which editors add. No error quotes the file.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LONGEST_FILE as u64 + 1).read_to_end(&mut bytes)?;
    match &*bytes {
        all if all.len() > LONGEST_FILE => Err(io::Error::other(format!("it has more than {LONGEST_FILE} bytes"))),
        [0xff, 0xfe, _, 0, ..] | [0xfe, 0xff, 0, ..] => Err(io::Error::other("it is in UTF-16; save it as UTF-8")),
        [0xef, 0xbb, 0xbf, secret @ ..] | secret => Ok(secret.trim_ascii().to_vec()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved(bytes: &[u8]) -> Result<Vec<u8>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read(file.path()).map_err(|error| error.to_string())
    }

    #[test]
    fn only_what_editors_add_is_dropped() {
        for text in ["a b", "a b\n", "\u{feff}a b", "\u{feff}\r\n\t a b \r\n\r\n"] {
            assert_eq!(saved(text.as_bytes()).unwrap(), b"a b", "{text:?}");
        }
        assert_eq!(saved(b"\xff\0\n\x80\n").unwrap(), b"\xff\0\n\x80");
    }

    #[test]
    fn a_file_that_is_huge_or_in_utf_16_is_refused() {
        assert!(saved(&vec![b'a'; LONGEST_FILE + 1]).unwrap_err().contains("more than"));
        for bytes in [b"\xff\xfea\0b\0", b"\xfe\xff\0a\0b"] {
            assert!(saved(bytes).unwrap_err().contains("UTF-16"));
        }
    }
}

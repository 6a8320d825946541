//! A broker's files, damaged at will. Starting and reading must report the damage, or give the right data.

#![no_main]

use std::sync::LazyLock;

use halfpipe::runtime::BLOCK;
use halfpipe_fuzz::draw::Draw;
use halfpipe_fuzz::sample::{self, FILES, File};

/// Each may span two frames, and one of the spare frames must be left.
const HARMS: u64 = (sample::SPARE_FRAMES - 1) / 2;

static ANSWERS: LazyLock<Vec<Vec<String>>> = LazyLock::new(|| {
    let mut answers = Vec::new();
    sample::read_back(&FILES, |answer| answers.push(answer)).unwrap();
    answers
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut draw, mut files, mut expected) = (Draw(bytes), FILES.clone(), ANSWERS.iter());
    for _ in 0..HARMS {
        if !draw.is_empty() {
            harm(&mut draw, &mut files);
        }
    }
    if let Err(error) = sample::read_back(&files, |answer| assert_eq!(Some(&answer), expected.next())) {
        assert!(error.is_damage(), "{error}");
    }
});

fn harm(draw: &mut Draw<'_>, files: &mut Vec<File>) {
    let (choice, index) = (draw.below(8), draw.below(files.len()));
    let file = &mut files[index];
    let at = draw.below(file.bytes.len() + BLOCK);
    match choice {
        0 | 1 => overwrite(file, at, draw.bytes()),
        // Where the headers of frames are.
        2 => overwrite(file, at / BLOCK * BLOCK + draw.below(64), draw.bytes()),
        3 => overwrite(file, at / BLOCK * BLOCK, &[0; BLOCK]),
        4 => {
            let source = &FILES[draw.below(FILES.len())].bytes;
            let block = source.chunks(BLOCK).nth(draw.below(source.len() / BLOCK + 1));
            overwrite(file, at / BLOCK * BLOCK, block.unwrap_or_default());
        }
        5 => file.size = at,
        6 => drop(files.remove(index)),
        _ => {
            let kind = draw.text(&["log", "messages", "compacted", "held", "checkpoint", "copy"]);
            let stray = File { name: format!("{:010}.{kind}", draw.number()), ..file.clone() };
            // In the place of a log's last file in use, an empty one would make a log that had never come that far.
            if !FILES.iter().any(|file| (file.shard, &file.name) == (stray.shard, &stray.name)) {
                files.push(stray);
            }
        }
    }
}

fn overwrite(file: &mut File, at: usize, bytes: &[u8]) {
    file.bytes.resize(file.bytes.len().max(at + bytes.len()), 0);
    file.bytes[at..][..bytes.len()].copy_from_slice(bytes);
}

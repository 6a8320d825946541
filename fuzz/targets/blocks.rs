//! What the blocks of the manifest, segments and checkpoints hold, as if any bytes had passed their checksum.

#![no_main]

use std::sync::LazyLock;

use halfpipe::model::ShardId;
use halfpipe::runtime::fake_disk::finish;
use halfpipe::state::State;
use halfpipe::storage::{Block, Blocks, Contents, Kind, Manifest, Point};
use halfpipe_fuzz::draw::Draw;
use halfpipe_fuzz::{broker, sample};

/// Real ones to start from.
static BLOCKS: LazyLock<Vec<(Kind, Block)>> = LazyLock::new(|| {
    let (disks, mut all) = (sample::disks_with(&sample::FILES), Vec::new());
    for folder in (0..broker::SHARDS).map(|shard| broker::folder(&disks, shard)) {
        for id in folder.list().unwrap() {
            if matches!(id.kind, Kind::Manifest | Kind::Segment(_) | Kind::Checkpoint) {
                let mut blocks = finish(Blocks::open(&folder, id, None)).unwrap();
                all.extend(std::iter::from_fn(|| Some((id.kind, finish(blocks.next_whole()).unwrap()?))));
            }
        }
    }
    all
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut draw = Draw(bytes);
    let (kind, Block { tag, payload }) = &BLOCKS[draw.below(BLOCKS.len())];
    let mut payload = payload.to_vec();
    draw.rewrite(&mut payload);
    let block = Block { tag: *tag, payload: payload.into() };
    match kind {
        Kind::Manifest => {
            if let Some(manifest) = Manifest::decode(&block.payload) {
                assert_eq!(Manifest::decode(&postcard::to_vec(&manifest).unwrap()), Some(manifest));
            }
        }
        Kind::Checkpoint => {
            _ = State::new(ShardId(0)).restore(&block.payload);
            _ = postcard::from_bytes::<Point>(&block.payload);
        }
        _ => {
            if let Some(Contents::Items(_, items)) = Contents::decode(&block) {
                assert!(items.iter().map(|item| item.bytes.len()).sum::<usize>() < block.payload.len());
                assert!(items.iter().all(|item| item.end().offset >= item.at.offset));
            }
        }
    }
});

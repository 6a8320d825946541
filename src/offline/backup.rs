//! Copying the shards of a running broker as they all were at one time.
//!
//! The shards share a clock, and no frame has an earlier time than the frames that caused it. So the frames up to any one
//! time are a state that a power cut could have left. Segments and checkpoints never change, and the broker removes none
//! while the folder is locked for copying.

use crate::model::Millis;
use crate::storage::{Folder, LogFiles, Manifest, Scan, StorageError};

/// The folders must be locked for copying. `let_time_pass` must last until the broker's clock has moved on by a
/// millisecond. Returns the time of the backup, which has all that was acknowledged before this call.
pub async fn backup(
    folders: &[Folder],
    copies: &[Folder],
    let_time_pass: impl Future<Output = ()>,
    progress: &dyn Fn(u64),
) -> Result<Millis, StorageError> {
    let (mut manifests, mut time) = (Vec::new(), 0);
    for folder in folders {
        let manifest = Manifest::read(folder).await?;
        let mut scan = Scan::after(&LogFiles::new(folder.clone(), manifest.log_file_bytes), manifest.sealed)?;
        while scan.next_whole().await?.is_some() {}
        time = time.max(scan.last().time);
        manifests.push(manifest);
    }
    // After this, whatever caused a frame of that time is on the disk.
    let_time_pass.await;
    for ((folder, copy), manifest) in folders.iter().zip(copies).zip(&manifests) {
        folder.copy_log(manifest, time, copy, progress).await?;
        for segment in manifest.all_segments() {
            folder.copy_blocks(segment.id(), Some(segment.size), copy, progress).await?;
        }
        for id in manifest.checkpoint.iter().flat_map(|checkpoint| checkpoint.files()) {
            folder.copy_blocks(id, None, copy, progress).await?;
        }
        manifest.write(copy).await?;
    }
    Ok(time)
}

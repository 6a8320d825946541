//! Reading all of one shard, and going on past damage: its manifest, its checkpoint, its log and its segments.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;

use super::{Finding, Loss};
use crate::model::{Batch, Envelope, Millis, PartitionId, ShardId};
use crate::runtime::Access;
use crate::state::State;
use crate::state::change::Change;
use crate::state::record::Record;
use crate::storage::{
    Checkpoint, Family, FileId, Folder, Frame, Kind, LogFiles, Manifest, Mark, Point, Position, Scan, Sieve, Slate,
    StorageError,
};

pub(super) struct Inspection {
    pub folder: Folder,
    pub manifest: Manifest,
    /// Whether it is a node's copy of a cluster's shard.
    pub is_replica: bool,
    has_no_manifest: bool,
    /// After the frame at `last`, without what needs a lost body.
    pub state: State,
    pub last: Point,
    /// Those up to `last` that are not sealed.
    pub frames: Vec<Frame>,
    /// If the log is damaged: the bytes that it can have had behind `last`, and which finding that is.
    pub lost_log: Option<(u64, usize)>,
    pub lost_bodies: BTreeSet<Position>,
    /// How far each partition comes in the whole blocks of the segments.
    pub sealed_ends: BTreeMap<PartitionId, Mark>,
    pub findings: Vec<Finding>,
}

impl Inspection {
    pub async fn of_all(folders: &[Folder], progress: &dyn Fn(u64)) -> Result<Vec<Self>, StorageError> {
        let mut all = Vec::new();
        for (shard, folder) in (0..).map(ShardId).zip(folders) {
            let (manifest, frames, lost_bodies, sealed_ends, findings) = Default::default();
            let (state, last) = (State::new(shard), Point::default());
            let is_replica = folder.list()?.contains(&FileId::single(Kind::Ballot));
            let generation = folder.latest_generation()?;
            let mut it = Self {
                folder: folder.generation(generation.unwrap_or(0)),
                manifest,
                is_replica,
                has_no_manifest: false,
                state,
                last,
                frames,
                lost_log: None,
                lost_bodies,
                sealed_ends,
                findings,
            };
            if is_replica {
                it.noting(async { Slate::open(folder, Access::Read).await?.read().await }.await)?;
            }
            if generation.is_some() || !is_replica {
                it.read_manifest().await?;
                if it.read_checkpoint().await? {
                    it.read_log(progress).await?;
                }
                it.read_segments(progress).await?;
            }
            all.push(it);
        }
        Ok(all)
    }

    /// A node's copies are not all of one moment, and the cluster may have gone on without them.
    pub fn doubt_the_end(&mut self) -> Result<(), StorageError> {
        let path = self.folder.path(FileId::single(Kind::Manifest)).with_file_name("");
        if self.manifest.log_file_bytes == 0 {
            return Err(StorageError::NoCopy { path });
        }
        if self.lost_log.is_none() {
            let scan = Scan::after(&LogFiles::new(self.folder.clone(), self.manifest.log_file_bytes), self.last)?;
            let losses = vec![Loss::Log { shard: self.state.shard, after: self.last.time, readable_records: 0 }];
            self.lost_log = Some((scan.room_behind(self.last), self.findings.len()));
            self.findings.push(Finding { damage: StorageError::OneCopy { path }, losses });
        }
        Ok(())
    }

    /// Damage becomes a finding, and gives None.
    pub fn noting<T>(&mut self, result: Result<T, StorageError>) -> Result<Option<T>, StorageError> {
        match result {
            Err(damage) if damage.is_damage() => self.findings.push(Finding { damage, losses: Vec::new() }),
            result => return result.map(Some),
        }
        Ok(None)
    }

    /// To the latest finding.
    fn add_loss(&mut self, loss: Loss) {
        self.findings.last_mut().expect("a loss has a cause").losses.push(loss);
    }

    async fn read_manifest(&mut self) -> Result<(), StorageError> {
        self.manifest = match self.noting(Manifest::read(&self.folder).await)? {
            Some(manifest) => manifest,
            None => {
                self.has_no_manifest = true;
                Manifest::rebuild(&self.folder).await?
            }
        };
        self.last = self.manifest.log_start();
        Ok(())
    }

    /// False if the state is lost.
    async fn read_checkpoint(&mut self) -> Result<bool, StorageError> {
        let (Some(checkpoint), shard) = (self.manifest.checkpoint, self.state.shard) else { return Ok(true) };
        let mut restored = None;
        for (id, loss) in checkpoint.files().into_iter().zip([Loss::Outcomes(shard), Loss::State(shard)]) {
            let mut state = State::new(shard);
            let read = Checkpoint::read(&self.folder, id, |piece| state.restore(piece)).await;
            match self.noting(read)? {
                Some(_) => drop(restored.get_or_insert(state)),
                None if restored.is_none() => self.add_loss(loss),
                None => {}
            }
        }
        Ok(restored.map(|state| self.state = state).is_some())
    }

    async fn read_log(&mut self, progress: &dyn Fn(u64)) -> Result<(), StorageError> {
        let files = LogFiles::new(self.folder.clone(), self.manifest.log_file_bytes);
        self.state.partitions.pass_over_sealed(self.last.end);
        // No frame of it counts, but a restart opens it.
        self.noting(files.check_if_used_up(self.last.end).await)?;
        let mut scan = Scan::after(&files, self.last)?;
        let read = match self.replay(&files, &mut scan, progress).await {
            Ok(undecided) => scan.finish(self.manifest.sealed).await.map(|_| undecided),
            Err(error) => Err(error),
        };
        if let Some(undecided) = self.noting(read)? {
            // This copy may be the last to have what its cluster has acknowledged.
            return undecided.into_iter().try_for_each(|frame| self.apply(frame, &files));
        }
        // A file that was cut short may have frames before the cut.
        let mut scan = Scan::after(&files, self.last)?.lenient();
        self.replay(&files, &mut scan, progress)
            .await
            .map(drop)
            .or_else(|error| if error.is_damage() { Ok(()) } else { Err(error) })?;
        self.lost_log = Some((scan.room_behind(self.last), self.findings.len() - 1));
        let (mut logged, mut readable_records) = (Vec::new(), 0);
        while let Some(frame) = scan.next_whole().await? {
            for (record, _) in frame.records() {
                readable_records += 1;
                logged.extend(messages_in(record));
            }
        }
        self.add_loss(Loss::Log { shard: self.state.shard, after: self.last.time, readable_records });
        logged.into_iter().for_each(|loss| self.add_loss(loss));
        if self.last.end < self.manifest.sealed.end {
            self.state.partitions.pass_over_sealed(self.manifest.sealed.end);
        }
        Ok(())
    }

    /// Without the manifest any frame may have been a seal's, which an abort has to know.
    fn has_open_writes(&self) -> bool {
        Family::ALL.into_iter().any(|family| self.state.partitions.open_since(family) < Millis::MAX)
    }

    /// Returns the frames that are not known to be committed.
    async fn replay(
        &mut self,
        files: &LogFiles,
        scan: &mut Scan,
        progress: &dyn Fn(u64),
    ) -> Result<VecDeque<Frame>, StorageError> {
        let mut sieve = Sieve::new(self.manifest.sealed);
        while let Some(frame) = scan.next().await? {
            progress(frame.size() as u64);
            sieve.push(frame);
            std::iter::from_fn(|| sieve.pop()).try_for_each(|frame| self.apply(frame, files))?;
        }
        Ok(sieve.into_undecided())
    }

    fn apply(&mut self, frame: Frame, files: &LogFiles) -> Result<(), StorageError> {
        self.state.replay(&frame, files)?;
        self.last = frame.point;
        if frame.point.end > self.manifest.sealed.end {
            self.frames.push(frame);
        } else if frame.point.end == self.manifest.sealed.end {
            self.manifest.sealed = frame.point;
            self.state.partitions.pass_over_sealed(frame.point.end);
        } else if self.manifest.has_seal_at(frame.point) || (self.has_no_manifest && self.has_open_writes()) {
            self.state.partitions.pass_over_sealed(frame.point.end);
        }
        Ok(())
    }
}

fn messages_in(record: &[u8]) -> Vec<Loss> {
    let (envelopes, is_half) = match Record::decode(record) {
        Some(Record::Once { inner, .. } | Record::Marker { inner, .. }) => return messages_in(inner),
        Some(Record::Append { envelopes, .. }) => (envelopes, false),
        Some(Record::Hold { envelopes, .. }) => (envelopes, true),
        Some(Record::Change(bytes)) => match Change::decode(bytes) {
            Some((Change::Enlist(_) | Change::Under(_), inner)) => return messages_in(inner),
            Some((Change::Produce(partition), batch)) => {
                return Batch::stored(batch).map_or(Vec::new(), |it| records_in(partition, it));
            }
            _ => return Vec::new(),
        },
        _ => return Vec::new(),
    };
    let logged = |envelope: Envelope<'_>| {
        let mut bytes = Vec::new();
        envelope.encode(&mut bytes);
        Loss::Logged { partition: envelope.placement.id, envelope: Bytes::from(bytes), is_half }
    };
    Envelope::all_stored(envelopes).map(logged).collect()
}

fn records_in(partition: PartitionId, batch: Batch<'_>) -> Vec<Loss> {
    let (inflated, mut text) = (batch.inflate(), String::new());
    let logged = |record| {
        let mut bytes = Vec::new();
        batch.write_envelope(&record, &mut text, &mut bytes);
        Loss::Logged { partition, envelope: bytes.into(), is_half: batch.is_transactional() }
    };
    batch.records(&inflated).map(logged).collect()
}

//! A disk in memory, on which a test decides when each write completes and what a power cut leaves of it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::future::{poll_fn, ready};
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::task::Poll;

use bytes::Bytes;

use super::{Access, BLOCK, Disk, File, Io, Space};

#[derive(Clone, Default)]
pub struct FakeDisk(Rc<RefCell<Platter>>);

#[derive(Clone, Default)]
struct Platter {
    files: BTreeMap<String, Contents>,
    /// Submitted and not completed, by number.
    in_flight: BTreeMap<u64, Write>,
    writes: u64,
    reads: u64,
    holds_writes: bool,
    fails_writes: bool,
}

#[derive(Clone, Default)]
struct Contents {
    size: u64,
    blocks: HashMap<u64, Vec<u8>>,
}

#[derive(Clone)]
struct Write {
    name: String,
    offset: u64,
    bytes: Vec<u8>,
}

impl Platter {
    fn land(&mut self, write: &Write, mut lands: impl FnMut() -> bool) {
        let file = self.files.get_mut(&write.name).unwrap();
        assert!(write.offset.is_multiple_of(BLOCK as u64));
        file.size = file.size.max(write.offset + write.bytes.len() as u64);
        for (number, block) in (write.offset / BLOCK as u64..).zip(write.bytes.chunks(BLOCK)) {
            if lands() {
                file.blocks.insert(number, [block, &[0; BLOCK][block.len()..]].concat());
            }
        }
    }
}

impl FakeDisk {
    /// While writes are held, each stays in flight until [`Self::complete`].
    pub fn hold_writes(&self, hold: bool) {
        self.0.borrow_mut().holds_writes = hold;
        while !hold && self.in_flight() > 0 {
            self.complete(0);
        }
    }

    pub fn fail_writes(&self) {
        self.0.borrow_mut().fails_writes = true;
    }

    pub fn in_flight(&self) -> usize {
        self.0.borrow().in_flight.len()
    }

    /// How many writes and reads there have been.
    pub fn counts(&self) -> (u64, u64) {
        (self.0.borrow().writes, self.0.borrow().reads)
    }

    /// Completes the `nth` oldest write in flight.
    pub fn complete(&self, nth: usize) {
        let mut platter = self.0.borrow_mut();
        let number = *platter.in_flight.keys().nth(nth).unwrap();
        let write = platter.in_flight.remove(&number).unwrap();
        platter.land(&write, || true);
    }

    /// The disk as a power cut would leave it. `lands` is asked for each block of each write in flight.
    pub fn after_power_cut(&self, mut lands: impl FnMut() -> bool) -> Self {
        let mut platter = Platter { files: self.0.borrow().files.clone(), ..Platter::default() };
        self.0.borrow().in_flight.values().for_each(|write| platter.land(write, &mut lands));
        Self(Rc::new(RefCell::new(platter)))
    }

    pub fn flip_bit(&self, name: &str, offset: u64) {
        let mut platter = self.0.borrow_mut();
        let block = platter.files.get_mut(name).unwrap().blocks.entry(offset / BLOCK as u64);
        block.or_insert(vec![0; BLOCK])[offset as usize % BLOCK] ^= 1;
    }

    pub fn zero_block(&self, name: &str, number: u64) {
        self.0.borrow_mut().files.get_mut(name).unwrap().blocks.remove(&number);
    }

    pub fn truncate(&self, name: &str, size: u64) {
        self.0.borrow_mut().files.get_mut(name).unwrap().size = size;
    }

    pub fn remove(&self, name: &str) {
        self.0.borrow_mut().files.remove(name).unwrap();
    }
}

impl Disk for FakeDisk {
    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.borrow().files.keys().cloned().collect())
    }

    fn space(&self) -> io::Result<Space> {
        Ok(Space { free: 1 << 40, total: 1 << 40 })
    }

    fn is_being_copied(&self) -> io::Result<bool> {
        Ok(false)
    }

    fn create(&self, name: &str, size: u64) -> Io<Rc<dyn File>> {
        self.0.borrow_mut().files.insert(name.to_owned(), Contents { size, blocks: HashMap::new() });
        self.open(name, Access::Write)
    }

    fn rename(&self, from: &str, to: &str) -> Io<()> {
        let files = &mut self.0.borrow_mut().files;
        let contents = files.remove(from).unwrap();
        files.insert(to.to_owned(), contents);
        Box::pin(ready(Ok(())))
    }

    fn remove(&self, name: &str) -> Io<()> {
        self.0.borrow_mut().files.remove(name);
        Box::pin(ready(Ok(())))
    }

    fn sync(&self) -> Io<()> {
        Box::pin(ready(Ok(())))
    }

    fn create_zeroed(&self, name: &str, size: u64, _: Rc<Cell<usize>>) -> Io<()> {
        self.0.borrow_mut().files.insert(name.to_owned(), Contents { size, blocks: HashMap::new() });
        Box::pin(ready(Ok(())))
    }

    fn open(&self, name: &str, _: Access) -> Io<Rc<dyn File>> {
        Box::pin(ready(Ok(Rc::new(FakeFile { disk: self.clone(), name: name.to_owned() }) as Rc<dyn File>)))
    }
}

struct FakeFile {
    disk: FakeDisk,
    name: String,
}

impl File for FakeFile {
    fn size(&self) -> u64 {
        self.disk.0.borrow().files[&self.name].size
    }

    fn read(&self, offset: u64, len: usize) -> Io<Bytes> {
        let mut platter = self.disk.0.borrow_mut();
        platter.reads += 1;
        let lead = offset as usize % BLOCK;
        let mut bytes = vec![0; (lead + len).next_multiple_of(BLOCK)];
        for (number, block) in (offset / BLOCK as u64..).zip(bytes.chunks_mut(BLOCK)) {
            if let Some(stored) = platter.files[&self.name].blocks.get(&number) {
                block.copy_from_slice(stored);
            }
        }
        Box::pin(ready(Ok(Bytes::from(bytes).slice(lead..lead + len))))
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Io<()> {
        let mut platter = self.disk.0.borrow_mut();
        if platter.fails_writes {
            return Box::pin(ready(Err(io::Error::other("the disk is broken"))));
        }
        platter.writes += 1;
        let (number, write) = (platter.writes, Write { name: self.name.clone(), offset, bytes: bytes.to_vec() });
        match platter.holds_writes {
            true => drop(platter.in_flight.insert(number, write)),
            false => platter.land(&write, || true),
        }
        let disk = self.disk.clone();
        let is_done = move || !disk.0.borrow().in_flight.contains_key(&number);
        Box::pin(poll_fn(move |_| if is_done() { Poll::Ready(Ok(())) } else { Poll::Pending }))
    }

    fn truncate(&self, size: u64) -> Io<()> {
        self.disk.truncate(&self.name, size);
        Box::pin(ready(Ok(())))
    }

    fn flush(&self) -> Io<()> {
        Box::pin(ready(Ok(())))
    }
}

/// Runs a future that waits for nothing but a fake disk whose writes are not held.
pub fn finish<T>(future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    let mut cx = std::task::Context::from_waker(std::task::Waker::noop());
    let done = (0..1000).find_map(|_| match future.as_mut().poll(&mut cx) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    });
    done.expect("it waits for something")
}

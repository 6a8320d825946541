//! Runs one of hyper's connections on a session's bytes. So HTTP has the same flow control, TLS and single write a turn
//! as the other protocols.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes, BytesMut};
use hyper::rt::{Executor, Read, ReadBufCursor, Write};

use super::Progress;
use super::tasks::{Spawner, Tasks};

/// What is handed to hyper at a time.
const STEP_BYTES: usize = 64 << 10;

/// Only the connection's own task has a result.
type Ending = Option<hyper::Result<()>>;

pub struct Web {
    pipe: Pipe,
    tasks: Tasks<Ending>,
    ending: Ending,
}

/// The socket, as hyper sees it.
#[derive(Clone, Default)]
pub struct Pipe(Rc<RefCell<Ends>>);

#[derive(Default)]
struct Ends {
    input: BytesMut,
    reader: Option<Waker>,
    /// The session's own buffer, while the tasks run.
    out: Vec<u8>,
}

#[derive(Clone)]
pub struct Streams(Spawner<Ending>);

impl Web {
    pub fn new<C: Future<Output = hyper::Result<()>> + 'static>(connect: impl FnOnce(Pipe, Streams) -> C) -> Self {
        let (pipe, tasks) = (Pipe::default(), Tasks::default());
        let connection = connect(pipe.clone(), Streams(tasks.spawner().clone()));
        tasks.spawner().spawn(async { Some(connection.await) });
        Self { pipe, tasks, ending: None }
    }

    pub fn receive(&mut self, input: &[u8], out: &mut Vec<u8>) -> hyper::Result<Progress> {
        self.receive_mended(input, out, |_| {})
    }

    /// `mend` gets each byte once, before hyper does.
    pub fn receive_mended(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        mend: impl FnOnce(&mut [u8]),
    ) -> hyper::Result<Progress> {
        if let Some(ending) = self.ending.take() {
            return ending.map(|()| Progress::Ends);
        }
        let mut ends = self.pipe.0.borrow_mut();
        if !ends.input.is_empty() {
            return Ok(Progress::Waits);
        }
        if input.is_empty() {
            return Ok(Progress::NeedsInput);
        }
        let step = &input[..input.len().min(STEP_BYTES)];
        ends.input.extend_from_slice(step);
        mend(&mut ends.input);
        ends.reader.take().into_iter().for_each(Waker::wake);
        drop(ends);
        self.advance(out);
        Ok(Progress::Consumed(step.len()))
    }

    /// After anything that a handler may have waited for.
    pub fn advance(&mut self, out: &mut Vec<u8>) {
        std::mem::swap(out, &mut self.pipe.0.borrow_mut().out);
        while let Some(ending) = self.tasks.next_done() {
            self.ending = self.ending.take().or(ending);
        }
        std::mem::swap(out, &mut self.pipe.0.borrow_mut().out);
    }
}

impl Pipe {
    /// Puts back what hyper had read ahead, and returns when there is something to read. It keeps no buffer meanwhile.
    pub async fn resume(&self, unread: Bytes) {
        let rest = std::mem::take(&mut self.0.borrow_mut().input);
        self.0.borrow_mut().input.extend([unread, rest.freeze()]);
        poll_fn(|cx| {
            let Ends { input, reader, .. } = &mut *self.0.borrow_mut();
            *reader = Some(cx.waker().clone());
            if input.is_empty() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await
    }
}

impl Streams {
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.0.spawn(async {
            task.await;
            None
        });
    }
}

impl<F: Future<Output = ()> + 'static> Executor<F> for Streams {
    fn execute(&self, task: F) {
        self.spawn(task);
    }
}

impl Read for Pipe {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, mut room: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        let Ends { input, reader, .. } = &mut *self.0.borrow_mut();
        if input.is_empty() {
            *reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let len = input.len().min(room.remaining());
        room.put_slice(&input[..len]);
        input.advance(len);
        Poll::Ready(Ok(()))
    }
}

impl Write for Pipe {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.borrow_mut().out.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

//! Long work in slices. A shard on the caller's core answers at once, so without a rest a loop of questions would keep
//! that core from its sockets until it had ended.

use super::Client;

const SLICE_MICROS: u64 = 100;

/// Times one piece of work.
pub struct Pacer<'a> {
    client: &'a Client,
    began: u64,
    rested: u64,
}

impl Client {
    pub fn pacer(&self) -> Pacer<'_> {
        let now = self.core.clock.micros();
        Pacer { client: self, began: now, rested: now }
    }
}

impl Pacer<'_> {
    /// Lets the core do other things until the next millisecond, if a slice has passed since it last did.
    pub async fn rest(&mut self) {
        if self.client.core.clock.micros() >= self.rested + SLICE_MICROS {
            self.client.tell(Client::rest).await.ok();
            self.rested = self.client.core.clock.micros();
        }
    }

    pub fn elapsed_millis(&self) -> u64 {
        (self.client.core.clock.micros() - self.began) / 1000
    }
}

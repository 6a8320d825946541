//! Choices made from the fuzzer's bytes.
//!
//! Each is read from the front, so that a mutation changes only its own choice. Most bytes, and the zeros that follow
//! the end, give a usual value, so that requests get past the first checks.

/// A byte from here on asks for an unusual value.
const RARE: u8 = 0xE0;

pub struct Draw<'a>(pub &'a [u8]);

impl<'a> Draw<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn flag(&mut self) -> bool {
        self.byte() % 2 == 1
    }

    pub fn rarely(&mut self) -> bool {
        self.byte() >= RARE
    }

    pub fn below(&mut self, end: usize) -> usize {
        let choice = if end > 256 { u32::from_le_bytes(self.array()) as usize } else { self.byte().into() };
        choice % end
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn maybe<T>(&mut self, value: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.flag().then(|| value(self))
    }

    /// From one to three, and rarely none.
    pub fn few<T>(&mut self, mut value: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let count = match self.byte() {
            RARE.. => 0,
            byte => 1 + byte % 3,
        };
        (0..count).map(|_| value(self)).collect()
    }

    /// Small, or next to a power of two, or any.
    pub fn number(&mut self) -> u64 {
        match self.byte() {
            byte @ ..RARE => (byte % 4).into(),
            u8::MAX => u64::from_le_bytes(self.array()),
            byte => {
                let power = 1_u64.unbounded_shl(self.pick(&[8, 12, 15, 16, 20, 31, 32, 40, 62, 63, 64]));
                power.wrapping_sub((byte % 2).into())
            }
        }
    }

    pub fn bytes(&mut self) -> &'a [u8] {
        let len = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..len).unwrap()
    }

    /// One of the usual, or any, or one as long as a limit.
    pub fn text(&mut self, usual: &[&str]) -> String {
        match self.byte() {
            byte @ ..RARE => usual[usize::from(byte) % usual.len()].to_owned(),
            u8::MAX => "x".repeat(self.pick(&[128, 256, 32_768]) - self.below(32)),
            _ => String::from_utf8_lossy(self.bytes()).into_owned(),
        }
    }

    pub fn topic(&mut self) -> String {
        self.text(&["orders", "orders", "orders", "mails", "%RETRY%shop", "%DLQ%shop", "TBW102"])
    }

    pub fn group(&mut self) -> String {
        self.text(&["shop", "shop", "warehouse"])
    }

    pub fn label(&mut self) -> String {
        self.text(&["a", "b", "a || b", "*"])
    }

    pub fn condition(&mut self) -> String {
        self.text(&["a = 1", "TAGS IN ('a', 'b')", "a IS NULL OR b <> 'a'", "a >"])
    }

    /// Rarely overwrites a few bytes.
    pub fn mangle(&mut self, bytes: &mut [u8]) {
        while !bytes.is_empty() && self.rarely() {
            let at = usize::from(u16::from_le_bytes(self.array())) % bytes.len();
            bytes[at] = self.byte();
        }
    }

    /// Spends all that is left on replacing parts of `bytes` with others of any length.
    pub fn rewrite(&mut self, bytes: &mut Vec<u8>) {
        while !self.is_empty() {
            let start = self.below(bytes.len() + 1);
            let end = bytes.len().min(start.saturating_add(self.number() as usize));
            bytes.splice(start..end, self.bytes().iter().copied());
        }
    }

    fn array<const N: usize>(&mut self) -> [u8; N] {
        std::array::from_fn(|_| self.byte())
    }
}

//! Numbers in seven bits a byte, lowest first, as Kafka has them. Signed ones alternate between positive and negative.

#[inline]
pub fn take(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[inline]
pub fn take_signed(bytes: &mut &[u8]) -> Option<i64> {
    take(bytes).map(|number| (number >> 1).cast_signed() ^ -(number & 1).cast_signed())
}

pub fn put(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub fn put_signed(out: &mut Vec<u8>, number: i64) {
    put(out, alternate(number));
}

pub fn signed_len(number: i64) -> usize {
    (alternate(number) | 1).ilog2() as usize / 7 + 1
}

fn alternate(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)).cast_unsigned()
}

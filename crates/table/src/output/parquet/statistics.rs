//! The least and greatest values of a column chunk.

use parquet::data_type::ByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::dictionary::word;
use super::floats;

/// Longer strings are cut, so that footers stay small.
const MAX_BOUND_BYTES: usize = 64;

/// How a number's bits compare.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Signed,
    Unsigned,
    Float,
}

/// The bounds of numbers, as ranks: their bits, moved to the top and made to compare unsigned.
pub struct NumberBounds {
    order: Order,
    /// The bits that a number does not have, of 64.
    unused: u32,
    least: u64,
    greatest: u64,
}

impl NumberBounds {
    pub fn new(order: Order, width: usize) -> Self {
        Self { order, unused: 64 - 8 * width as u32, least: u64::MAX, greatest: 0 }
    }

    /// Bounds for other numbers of the same type.
    pub fn emptied(&self) -> Self {
        Self { least: u64::MAX, greatest: 0, ..*self }
    }

    /// Adds numbers in Parquet's plain encoding.
    pub fn add_plain(&mut self, bytes: &[u8]) {
        if self.unused == 0 {
            return self.add(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        }
        if bytes.is_empty() {
            return;
        }
        // Ranks of 32 bits are compared several at a time. This turns a number into a signed rank, and back.
        let sign = if self.order == Order::Unsigned { i32::MIN } else { 0 };
        let flip = if self.order == Order::Float { i32::MAX } else { 0 };
        let ranked = |number: i32| number ^ (number >> 31 & flip) ^ sign;
        let (mut least, mut greatest) = (i32::MAX, i32::MIN);
        for number in bytes.as_chunks().0 {
            let rank = ranked(i32::from_le_bytes(*number));
            (least, greatest) = (least.min(rank), greatest.max(rank));
        }
        self.add([least, greatest].into_iter().map(|rank| ranked(rank).cast_unsigned().into()));
    }

    fn add(&mut self, numbers: impl Iterator<Item = u64>) {
        let sign = u64::from(self.order != Order::Unsigned) << 63;
        let flip = if self.order == Order::Float { u64::MAX } else { 0 };
        for number in numbers {
            let top = number << self.unused;
            let rank = top ^ ((top.cast_signed() >> 63).cast_unsigned() & flip | sign);
            (self.least, self.greatest) = (self.least.min(rank), self.greatest.max(rank));
        }
    }

    fn bits(&self, rank: u64) -> u64 {
        let top = match self.order {
            Order::Unsigned => rank,
            Order::Float if rank >> 63 == 0 => !rank,
            _ => rank ^ 1 << 63,
        };
        top >> self.unused
    }

    pub fn finish(&self, nulls: u64) -> Statistics {
        fn of<T>(bounds: Option<[T; 2]>, nulls: u64) -> ValueStatistics<T> {
            let (least, greatest) = bounds.map(|[least, greatest]| (least, greatest)).unzip();
            ValueStatistics::new(least, greatest, None, Some(nulls), false)
        }
        let bits = (self.least <= self.greatest)
            .then(|| [self.least, self.greatest].map(|rank| self.bits(rank)));
        let signed = self.order == Order::Signed;
        match (self.order, self.unused) {
            (Order::Float, 0) => floats::type_defined(Statistics::Double(of(
                bits.map(|bits| bits.map(f64::from_bits)),
                nulls,
            ))),
            (Order::Float, _) => floats::type_defined(Statistics::Float(of(
                bits.map(|bits| bits.map(|bits| f32::from_bits(bits as u32))),
                nulls,
            ))),
            (_, 0) => Statistics::Int64(
                of(bits.map(|bits| bits.map(u64::cast_signed)), nulls)
                    .with_backwards_compatible_min_max(signed),
            ),
            _ => Statistics::Int32(
                of(bits.map(|bits| bits.map(|bits| bits as i32)), nulls)
                    .with_backwards_compatible_min_max(signed),
            ),
        }
    }
}

/// The bounds of strings, each one byte longer than it may be stated.
#[derive(Default)]
pub struct StringBounds(Option<[Vec<u8>; 2]>);

impl StringBounds {
    pub fn add<'a>(&mut self, strings: impl Iterator<Item = &'a [u8]>) {
        let prefix = |bytes: &[u8]| word(bytes).swap_bytes();
        let mut strings =
            strings.map(|text| &text[..text.len().min(MAX_BOUND_BYTES + 1)]).peekable();
        let Some(first) = strings.peek() else { return };
        let [least, greatest] = self.0.get_or_insert_with(|| [first.to_vec(), first.to_vec()]);
        let (mut low, mut high) = (prefix(least), prefix(greatest));
        for text in strings {
            let start = prefix(text);
            if start <= low && text < &least[..] {
                (low, *least) = (start, text.to_vec());
            } else if start >= high && text > &greatest[..] {
                (high, *greatest) = (start, text.to_vec());
            }
        }
    }

    /// A cut bound ends in ASCII, so it is still UTF-8.
    pub fn finish(self, nulls: u64) -> Statistics {
        let cut = |mut bound: Vec<u8>, raise: u8| {
            if bound.len() > MAX_BOUND_BYTES {
                let last = bound[..MAX_BOUND_BYTES].iter().rposition(|byte| *byte < 0x7f)?;
                bound.truncate(last + 1);
                bound[last] += raise;
            }
            Some(ByteArray::from(bound))
        };
        let exact = self.0.as_ref().map_or([false; 2], |bounds| {
            bounds.each_ref().map(|bound| bound.len() <= MAX_BOUND_BYTES)
        });
        let (least, greatest) =
            self.0.and_then(|[least, greatest]| cut(least, 0).zip(cut(greatest, 1))).unzip();
        let stated = least.is_some();
        Statistics::ByteArray(
            ValueStatistics::new(least, greatest, None, Some(nulls), false)
                .with_min_is_exact(stated && exact[0])
                .with_max_is_exact(stated && exact[1]),
        )
    }
}

//! The partition function: Apache Iceberg's `bucket[N]`, extended to nulls and to more types, and
//! folded over the keys.
//!
//! Stored outputs depend on it. It never changes.

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod avx2;
mod portable;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType};
use arrow_schema::{DataType, TimeUnit};

pub use self::portable::murmur3;
use crate::{ErrorKind, Result};

/// The function's name in a part's metadata.
pub const NAME: &str = "iceberg-murmur3-x86-32";
/// Keys are widened to 64 bits in runs of this length, which stay in cache.
const RUN: usize = 128;
/// While one run is hashed, the keys that lie this far ahead are fetched.
#[cfg(target_arch = "x86_64")]
const AHEAD_BYTES: usize = 4 << 10;

/// Whether a column of this plain type can be a key.
pub fn is_hashable(plain: &DataType) -> bool {
    use DataType::*;
    plain.is_numeric()
        || plain.is_temporal() && !matches!(plain, Interval(_))
        || matches!(plain, Null | Boolean | LargeUtf8 | LargeBinary | FixedSizeBinary(_))
}

/// Each row's hash, over keys of plain types.
pub fn hash_rows(keys: &[ArrayRef], rows: usize) -> Result<Vec<u32>> {
    let mut folded: Option<Vec<u32>> = None;
    for key in keys {
        let mut hashes = vec![0; rows];
        hash_column(key, &mut hashes)?;
        if let Some(nulls) = key.nulls().filter(|nulls| nulls.null_count() > 0) {
            hashes.iter_mut().zip(nulls).for_each(|(hash, valid)| *hash *= u32::from(valid));
        }
        for (hash, before) in hashes.iter_mut().zip(folded.iter().flatten()) {
            *hash = before.wrapping_mul(31).wrapping_add(*hash);
        }
        folded = Some(hashes);
    }
    Ok(folded.unwrap_or_else(|| vec![0; rows]))
}

/// Turns hashes into partitions, of which there is at least one.
pub fn bucket(hashes: &mut [u32], partitions: u32) {
    if partitions.is_power_of_two() {
        return hashes.iter_mut().for_each(|hash| *hash &= partitions - 1);
    }
    #[cfg(target_arch = "x86_64")]
    let hashes = avx2::bucket(hashes, partitions);
    portable::bucket(hashes, partitions);
}

/// Asks for a value's cache line, and does not wait for it.
#[inline]
pub fn prefetch<T>(_value: &T) {
    #[cfg(target_arch = "x86_64")]
    avx2::prefetch(std::ptr::from_ref(_value).cast());
}

/// Like [`prefetch`], for the line after the next: a CPU cannot follow many streams by itself.
#[inline]
pub fn prefetch_after<T>(_value: &T) {
    #[cfg(target_arch = "x86_64")]
    avx2::prefetch(std::ptr::from_ref(_value).cast::<i8>().wrapping_add(128));
}

fn prefetch_ahead<T>(_run: &[T]) {
    #[cfg(target_arch = "x86_64")]
    for line in (0..size_of_val(_run)).step_by(64) {
        avx2::prefetch(_run.as_ptr().cast::<i8>().wrapping_add(AHEAD_BYTES + line));
    }
}

fn hash_longs(values: &[i64], hashes: &mut [u32]) {
    #[cfg(target_arch = "x86_64")]
    let (values, hashes) = avx2::hash_longs(values, hashes);
    portable::hash_longs(values, hashes);
}

fn hash_column(key: &dyn Array, hashes: &mut [u32]) -> Result<()> {
    use DataType::*;
    use TimeUnit::*;
    let seconds = |value: i64| value.wrapping_mul(1_000_000);
    let millis = |value: i64| value.wrapping_mul(1000);
    let nanos = |value: i64| value.div_euclid(1000);
    match key.data_type() {
        Null => {}
        Boolean => {
            each(hashes, |row| murmur3(&i64::from(key.as_boolean().value(row)).to_le_bytes()))
        }
        Int8 => longs::<Int8Type>(key, hashes, i64::from),
        Int16 => longs::<Int16Type>(key, hashes, i64::from),
        Int32 => longs::<Int32Type>(key, hashes, i64::from),
        Int64 => longs::<Int64Type>(key, hashes, i64::from),
        UInt8 => longs::<UInt8Type>(key, hashes, i64::from),
        UInt16 => longs::<UInt16Type>(key, hashes, i64::from),
        UInt32 => longs::<UInt32Type>(key, hashes, i64::from),
        UInt64 => longs::<UInt64Type>(key, hashes, u64::cast_signed),
        Float16 => longs::<Float16Type>(key, hashes, |value| double_bits(value.into())),
        Float32 => longs::<Float32Type>(key, hashes, |value| double_bits(value.into())),
        Float64 => longs::<Float64Type>(key, hashes, double_bits),
        Date32 => longs::<Date32Type>(key, hashes, i64::from),
        Date64 => longs::<Date64Type>(key, hashes, |millis| millis.div_euclid(86_400_000)),
        Time32(Second) => longs::<Time32SecondType>(key, hashes, |value| seconds(value.into())),
        Time32(_) => longs::<Time32MillisecondType>(key, hashes, |value| millis(value.into())),
        Time64(Nanosecond) => longs::<Time64NanosecondType>(key, hashes, nanos),
        Time64(_) => longs::<Time64MicrosecondType>(key, hashes, i64::from),
        Timestamp(Second, _) => longs::<TimestampSecondType>(key, hashes, seconds),
        Timestamp(Millisecond, _) => longs::<TimestampMillisecondType>(key, hashes, millis),
        Timestamp(Microsecond, _) => longs::<TimestampMicrosecondType>(key, hashes, i64::from),
        Timestamp(Nanosecond, _) => longs::<TimestampNanosecondType>(key, hashes, nanos),
        Duration(Second) => longs::<DurationSecondType>(key, hashes, seconds),
        Duration(Millisecond) => longs::<DurationMillisecondType>(key, hashes, millis),
        Duration(Microsecond) => longs::<DurationMicrosecondType>(key, hashes, i64::from),
        Duration(Nanosecond) => longs::<DurationNanosecondType>(key, hashes, nanos),
        Decimal32(..) => decimals::<Decimal32Type, _>(key, hashes, i32::to_be_bytes),
        Decimal64(..) => decimals::<Decimal64Type, _>(key, hashes, i64::to_be_bytes),
        Decimal128(..) => decimals::<Decimal128Type, _>(key, hashes, i128::to_be_bytes),
        Decimal256(..) => {
            decimals::<Decimal256Type, _>(key, hashes, arrow_buffer::i256::to_be_bytes)
        }
        LargeUtf8 => {
            let strings = key.as_string::<i64>();
            each(hashes, |row| murmur3(strings.value(row).as_bytes()));
        }
        LargeBinary => {
            let values = key.as_binary::<i64>();
            each(hashes, |row| murmur3(values.value(row)));
        }
        FixedSizeBinary(_) => {
            let values = key.as_fixed_size_binary();
            each(hashes, |row| murmur3(values.value(row)));
        }
        other => {
            return Err(ErrorKind::Key.says(format!("a column of type {other} cannot be a key")));
        }
    }
    Ok(())
}

fn each(hashes: &mut [u32], hash: impl Fn(usize) -> u32) {
    hashes.iter_mut().enumerate().for_each(|(row, slot)| *slot = hash(row));
}

fn longs<T: ArrowPrimitiveType>(
    key: &dyn Array,
    hashes: &mut [u32],
    widen: impl Fn(T::Native) -> i64,
) {
    let mut wide = [0; RUN];
    for (values, hashes) in key.as_primitive::<T>().values().chunks(RUN).zip(hashes.chunks_mut(RUN))
    {
        prefetch_ahead(values);
        wide.iter_mut().zip(values).for_each(|(wide, value)| *wide = widen(*value));
        hash_longs(&wide[..values.len()], hashes);
    }
}

/// Equal floats must hash alike, and so must all NaNs.
fn double_bits(value: f64) -> i64 {
    // Chosen between floats, which vector instructions can do.
    let value = if value.is_nan() { f64::from_bits(0x7ff8_0000_0000_0000) } else { value + 0.0 };
    value.to_bits().cast_signed()
}

fn decimals<T: ArrowPrimitiveType, const N: usize>(
    key: &dyn Array,
    hashes: &mut [u32],
    big_endian: impl Fn(T::Native) -> [u8; N],
) {
    for (hash, value) in hashes.iter_mut().zip(key.as_primitive::<T>().values()) {
        let bytes = big_endian(*value);
        let repeats_sign = |pair: &&[u8]| pair[0] == (pair[1].cast_signed() >> 7).cast_unsigned();
        *hash = murmur3(&bytes[bytes.windows(2).take_while(repeats_sign).count()..]);
    }
}

/// Tells values apart, alike in every process of one release, and otherwise in any other. So nothing
/// that is named by it outlives an upgrade. It is not the partition function, and no output depends on it.
#[doc(hidden)]
pub fn digest(value: &(impl std::hash::Hash + ?Sized)) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one((env!("CARGO_PKG_VERSION"), value))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::*;

    use super::*;

    fn hashes(key: impl Array + 'static) -> Vec<i32> {
        let rows = key.len();
        hash_rows(&[Arc::new(key)], rows).unwrap().into_iter().map(u32::cast_signed).collect()
    }

    /// The values are from Appendix B of the Iceberg table specification.
    #[test]
    fn values_hash_as_iceberg_specifies() {
        assert_eq!(hashes(Int32Array::from(vec![34])), [2017239379]);
        assert_eq!(hashes(Int64Array::from(vec![34])), [2017239379]);
        assert_eq!(hashes(UInt8Array::from(vec![34])), [2017239379]);
        assert_eq!(hashes(Date32Array::from(vec![17486])), [-653330422]);
        assert_eq!(hashes(Date64Array::from(vec![17486 * 86_400_000])), [-653330422]);
        assert_eq!(hashes(Float32Array::from(vec![1.0])), [-142385009]);
        assert_eq!(hashes(Decimal64Array::from(vec![1420])), [-500754589]);
        assert_eq!(hashes(Decimal128Array::from(vec![1420])), [-500754589]);
        assert_eq!(hashes(LargeStringArray::from(vec!["iceberg"])), [1210000089]);
        assert_eq!(hashes(LargeBinaryArray::from(vec![&[0u8, 1, 2, 3][..]])), [-188683207]);
        assert_eq!(hashes(Time32SecondArray::from(vec![81068])), [-662762989]);
        assert_eq!(hashes(TimestampSecondArray::from(vec![1510871468])), [-2047944441]);
        assert_eq!(
            hashes(TimestampNanosecondArray::from(vec![1510871468000001001])),
            [-1207196810]
        );
    }

    #[test]
    fn zeros_nans_and_nulls_each_stay_together() {
        let odd_nan = f64::from_bits(0xfff0_0000_0000_0001);
        let keys = [Some(0.0), Some(-0.0), Some(f64::NAN), Some(odd_nan), None];
        let [zero, nan] =
            [0i64, 0x7ff8 << 48].map(|bits| murmur3(&bits.to_le_bytes()).cast_signed());
        assert_eq!(hashes(Float64Array::from(keys.to_vec())), [zero, zero, nan, nan, 0]);
    }

    #[test]
    fn times_round_down_and_decimals_keep_their_sign() {
        assert_eq!(
            hashes(TimestampNanosecondArray::from(vec![-1])),
            hashes(Int64Array::from(vec![-1]))
        );
        let shortest: [&[u8]; 5] = [&[0], &[0xff], &[0, 0x80], &[0x80], &[0xff, 0x7f]];
        let expected = shortest.map(|bytes| murmur3(bytes).cast_signed());
        assert_eq!(hashes(Decimal128Array::from(vec![0, -1, 128, -128, -129])), expected);
    }

    #[test]
    fn several_keys_fold_from_the_left() {
        let keys: [ArrayRef; 2] = [
            Arc::new(Int64Array::from(vec![34])),
            Arc::new(LargeStringArray::from(vec!["iceberg"])),
        ];
        assert_eq!(
            hash_rows(&keys, 1).unwrap(),
            [2017239379u32.wrapping_mul(31).wrapping_add(1210000089)]
        );
    }

    #[test]
    fn the_vector_kernels_agree_with_the_portable_ones() {
        #[cfg(target_arch = "x86_64")]
        if !is_x86_feature_detected!("avx2") {
            eprintln!("skipped in part: this CPU has no AVX2, so only the portable kernels run");
        }
        let mut random = fastrand::Rng::with_seed(1);
        let odd_sizes: Vec<u32> =
            (0..300).map(|_| random.u32(1..=crate::limits::MAX_PARTITIONS)).collect();
        for partitions in (1..70).chain(odd_sizes).chain([1 << 20]) {
            let values: Vec<i64> = (0..random.usize(..200)).map(|_| random.i64(..)).collect();
            let (mut fast, mut slow) = (vec![0; values.len()], vec![0; values.len()]);
            hash_longs(&values, &mut fast);
            slow.iter_mut()
                .zip(&values)
                .for_each(|(hash, value)| *hash = murmur3(&value.to_le_bytes()));
            assert_eq!(fast, slow);
            let top = i32::MAX as u32 / partitions * partitions;
            fast.splice(
                ..0,
                [0, partitions - 1, partitions, top - 1, top, i32::MAX as u32, u32::MAX, 1 << 31],
            );
            slow.clone_from(&fast);
            bucket(&mut fast, partitions);
            portable::bucket(&mut slow, partitions);
            assert_eq!(fast, slow, "{partitions} partitions");
        }
    }
}

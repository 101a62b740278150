//! Brings the dates and times of Spark's legacy files into the calendar of Parquet and Arrow.
//!
//! Spark 2, and later releases in their `LEGACY` mode, count days before 15 October 1582 in the
//! Julian calendar, and ignore the local mean time that zones had before 1900. Such a value is
//! *rebased* as Spark itself would do it: it keeps what a calendar and a clock showed.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::timezone::Tz;
use arrow_array::types::{Date32Type, TimestampMicrosecondType, TimestampMillisecondType};
use arrow_array::{Array, ArrayRef, make_array};
use arrow_schema::{ArrowError, DataType, Metadata, TimeUnit};
use chrono::{DateTime, NaiveDate, Offset, TimeZone};
use parquet::basic::Type as Physical;

use super::release::release;
use crate::schema::spark::VERSION_KEY;

const LEGACY_KEY: &str = "org.apache.spark.legacyDateTime";
const LEGACY_INT96_KEY: &str = "org.apache.spark.legacyINT96";
const ZONE_KEY: &str = "org.apache.spark.timeZone";

/// 15 October 1582, in days since 1970.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// 1 January 1900, in seconds since 1970. Later times are the same in both calendars.
const FIRST_MODERN_SECOND: i64 = -2_208_988_800;
const DAY_SECONDS: i64 = 86_400;

/// Which values of a file are in the legacy calendar.
#[derive(Clone)]
pub struct LegacyCalendar {
    /// Dates, and times that are stored as INT64.
    dates: bool,
    int96: bool,
    /// The zone of the session that wrote them. Spark states it from 3.2 on.
    pub zone: Option<String>,
}

impl LegacyCalendar {
    /// Finds a file's calendar, and leaves its metadata as that of a file that needs no rebasing.
    pub fn take_from(metadata: &mut Metadata) -> Option<Self> {
        let version = metadata.get(VERSION_KEY).map(|version| release(version));
        let is_before = |other| version.is_some_and(|version| version < other);
        let dates = metadata.remove(LEGACY_KEY).is_some() || is_before([3, 0, 0]);
        let int96 = metadata.remove(LEGACY_INT96_KEY).is_some() || is_before([3, 1, 0]);
        let zone = metadata.remove(ZONE_KEY);
        if is_before([3, 1, 0]) {
            metadata.insert(VERSION_KEY, "3.1.0");
        }
        (dates || int96).then_some(Self { dates, int96, zone })
    }

    /// Rebases a column at every depth. `leaves` gives how each of its leaves was stored.
    pub fn rebase(
        &self,
        column: &ArrayRef,
        leaves: &mut dyn Iterator<Item = Physical>,
    ) -> Result<ArrayRef, ArrowError> {
        if column.data_type().is_nested() {
            let data = column.to_data();
            let mut children = Vec::new();
            for child in data.child_data() {
                children.push(self.rebase(&make_array(child.clone()), leaves)?.to_data());
            }
            return Ok(make_array(data.into_builder().child_data(children).build()?));
        }
        let is_legacy =
            if leaves.next() == Some(Physical::INT96) { self.int96 } else { self.dates };
        Ok(match column.data_type() {
            DataType::Date32 if is_legacy => {
                let days = column.as_primitive::<Date32Type>();
                Arc::new(days.try_unary::<_, Date32Type, _>(|day| {
                    rebase_day(day.into()).map(|day| day as i32).ok_or_else(out_of_range)
                })?)
            }
            DataType::Timestamp(TimeUnit::Microsecond, zone @ Some(_)) if is_legacy => {
                let times = column.as_primitive::<TimestampMicrosecondType>();
                let rebased = times.try_unary::<_, TimestampMicrosecondType, _>(|time| {
                    self.rebase_time(time, 1_000_000)
                })?;
                Arc::new(rebased.with_timezone_opt(zone.clone()))
            }
            DataType::Timestamp(TimeUnit::Millisecond, zone @ Some(_)) if is_legacy => {
                let times = column.as_primitive::<TimestampMillisecondType>();
                let rebased = times.try_unary::<_, TimestampMillisecondType, _>(|time| {
                    self.rebase_time(time, 1000)
                })?;
                Arc::new(rebased.with_timezone_opt(zone.clone()))
            }
            _ => column.clone(),
        })
    }

    fn rebase_time(&self, time: i64, per_second: i64) -> Result<i64, ArrowError> {
        let second = time.div_euclid(per_second);
        if second >= FIRST_MODERN_SECOND {
            return Ok(time);
        }
        let zone = self.zone.as_deref().map(|zone| zone.trim_start_matches("GMT"));
        let zone = zone.map(|zone| if ["", "Z"].contains(&zone) { "UTC" } else { zone });
        let Some(zone) = zone.and_then(|zone| zone.parse::<Tz>().ok()) else {
            let what = "it has a time before 1900 in Spark's legacy (Julian) calendar, which depends on the zone of the session that wrote it; name that with --spark-zone, such as UTC or Europe/Oslo";
            return Err(ArrowError::ExternalError(what.into()));
        };
        let rebased = rebase_second(second, zone).ok_or_else(out_of_range)?;
        time.checked_add((rebased - second) * per_second).ok_or_else(out_of_range)
    }
}

fn out_of_range() -> ArrowError {
    ArrowError::ExternalError("a date in Spark's legacy calendar is out of range".into())
}

/// The day that has the same year, month and day of the month in the Gregorian calendar.
fn rebase_day(day: i64) -> Option<i64> {
    /// 1 March of the year 0 in the Julian calendar. From March, a leap day ends its year.
    const JULIAN_START: i64 = -719_470;
    const FOUR_YEARS: i64 = 4 * 365 + 1;
    if day >= FIRST_GREGORIAN_DAY {
        return Some(day);
    }
    let in_cycle = (day - JULIAN_START).rem_euclid(FOUR_YEARS);
    let year_in_cycle = (in_cycle / 365).min(3);
    let year = 4 * (day - JULIAN_START).div_euclid(FOUR_YEARS) + year_in_cycle;
    // A leap day that only the Julian calendar has becomes 1 March.
    let march = NaiveDate::from_ymd_opt(year.try_into().ok()?, 3, 1)?;
    Some(i64::from(march.to_epoch_days()) + in_cycle - 365 * year_in_cycle)
}

/// The instant at which clocks in the zone showed what Java's old calendar says of `second`.
fn rebase_second(second: i64, zone: Tz) -> Option<i64> {
    let offset_in = |month| {
        let noon = NaiveDate::from_ymd_opt(2025, month, 1)?.and_hms_opt(12, 0, 0)?;
        Some(zone.offset_from_utc_datetime(&noon).fix().local_minus_utc())
    };
    // Before 1900, Java's old calendar gives a zone the standard offset that it has today.
    let shown = second + i64::from(offset_in(1)?.min(offset_in(7)?));
    let day = rebase_day(shown.div_euclid(DAY_SECONDS))?;
    let shown = day * DAY_SECONDS + shown.rem_euclid(DAY_SECONDS);
    let clock = DateTime::from_timestamp(shown, 0)?.naive_utc();
    // A time that the clocks skipped has the offset of the day before.
    let offset = zone.offset_from_local_datetime(&clock).latest().or_else(|| {
        Some(zone.offset_from_utc_datetime(&clock.checked_sub_days(chrono::Days::new(1))?))
    })?;
    Some(shown - i64::from(offset.fix().local_minus_utc()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_julian_day_keeps_its_year_month_and_day() {
        // The Julian 1 January of the year 1 is two days before the Gregorian one.
        let mut day = -719_164;
        for year in 1..1582 {
            let february = if year % 4 == 0 { 29 } else { 28 };
            for (month, days) in (1..).zip([31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]) {
                let first = NaiveDate::from_ymd_opt(year, month, 1).unwrap().to_epoch_days();
                for later in 0..days {
                    assert_eq!(rebase_day(day), Some(i64::from(first + later)), "{year}-{month}");
                    day += 1;
                }
            }
        }
        assert_eq!(rebase_day(FIRST_GREGORIAN_DAY - 1), Some(FIRST_GREGORIAN_DAY - 11));
        assert_eq!(rebase_day(FIRST_GREGORIAN_DAY), Some(FIRST_GREGORIAN_DAY));
    }
}

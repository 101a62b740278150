//! Reads dates and times as people write them.

use chrono::NaiveDate;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
/// By the month's number, in a year with no leap day.
const DAYS_IN_MONTH: [u32; 13] = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
/// From March of the year -400.
const DAYS_BEFORE_1970: i32 = 719_468 + 146_097;
pub const DAY_NANOS: i128 = 86_400_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Moment {
    /// Since 1970, and in UTC if it has a zone.
    pub nanos: i128,
    pub has_clock: bool,
    pub has_zone: bool,
    /// It is spelled like `01/02/2024`.
    pub needs_order: bool,
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    /// A number, and its digits.
    fn number(&mut self, most_digits: usize) -> Option<(u32, usize)> {
        let len = self.0.iter().take(most_digits).take_while(|byte| byte.is_ascii_digit()).count();
        let digits = self.0.split_off(..len).filter(|_| len > 0)?;
        Some((digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0')), len))
    }

    fn exactly(&mut self, digits: usize) -> Option<u32> {
        self.number(digits).filter(|(_, len)| *len == digits).map(|(value, _)| value)
    }

    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        self.0.first().filter(|byte| bytes.contains(byte))?;
        self.0.split_off_first().copied()
    }

    fn word(&mut self, word: &str) -> bool {
        let found = self
            .0
            .get(..word.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        self.0 = &self.0[if found { word.len() } else { 0 }..];
        found
    }

    fn month(&mut self) -> Option<u32> {
        self.0.first().filter(|byte| byte.is_ascii_alphabetic())?;
        let (month, _) =
            (1..).zip(MONTHS).find(|(_, name)| self.word(name) || self.word(&name[..3]))?;
        Some(month)
    }

    /// Year, month and day, and whether their order had to be told. A year has four digits.
    fn date(&mut self, day_first: Option<bool>) -> Option<([u32; 3], bool)> {
        if let Some(month) = self.month() {
            let (_, (day, _)) = (self.one_of(b" -")?, self.number(2)?);
            self.one_of(b",");
            self.one_of(b" -")?;
            return Some(([self.exactly(4)?, month, day], false));
        }
        let ((first, digits), separator) = (self.number(4)?, self.one_of(b"-/. ")?);
        let named = self.month();
        let second = named
            .or_else(|| self.number(2).map(|(value, _)| value).filter(|_| separator != b' '))?;
        self.one_of(&[separator])?;
        Some(match (digits, named) {
            (4, _) => ([first, second, self.number(2)?.0], false),
            (3, _) => return None,
            (_, Some(month)) => ([self.exactly(4)?, month, first], false),
            _ if day_first? => ([self.exactly(4)?, second, first], true),
            _ => ([self.exactly(4)?, first, second], true),
        })
    }

    fn clock(&mut self) -> Option<i128> {
        let ((mut hour, _), _, minute) = (self.number(2)?, self.one_of(b":")?, self.exactly(2)?);
        let (mut second, mut nanos) = (0, 0);
        if self.one_of(b":").is_some() {
            second = self.exactly(2)?;
            if self.one_of(b".,").is_some() {
                nanos =
                    self.number(9).map(|(value, digits)| value * 10u32.pow(9 - digits as u32))?;
            }
        }
        self.one_of(b" ");
        if let Some((_, noon)) =
            [("am", 0), ("pm", 12)].into_iter().find(|(word, _)| self.word(word))
        {
            hour = Some(hour).filter(|hour| (1..=12).contains(hour))? % 12 + noon;
        }
        let seconds = i128::from((hour * 60 + minute) * 60 + second);
        (hour < 24 && minute < 60 && second < 60)
            .then_some(seconds * 1_000_000_000 + i128::from(nanos))
    }

    /// Minutes east of UTC.
    fn zone(&mut self) -> Option<i128> {
        if self.word("z") || self.word("utc") {
            return Some(0);
        }
        let (sign, hours) = (self.one_of(b"+-")?, self.exactly(2)?);
        let minutes =
            if self.one_of(b":").is_some() || !self.0.is_empty() { self.exactly(2)? } else { 0 };
        (hours < 24 && minutes < 60)
            .then_some(i128::from(hours * 60 + minutes) * if sign == b'-' { -1 } else { 1 })
    }
}

/// The year, the month and the day of a date like `2024-01-31`, which is how programs write them.
#[inline(always)]
pub fn iso_date(text: &str) -> Option<[u32; 3]> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = text.as_bytes() else { return None };
    // All eight digits at once: each is at most 9, and then each pair becomes one number.
    let digits = u64::from_le_bytes([y1, y2, y3, y4, m1, m2, d1, d2]) ^ (ONES * u64::from(b'0'));
    if (digits | digits.wrapping_add(ONES * 6)) & (ONES * 0xf0) != 0 {
        return None;
    }
    let pairs = (10 * digits + (digits >> 8)).to_le_bytes().map(u32::from);
    let [year, month, day] = [100 * pairs[0] + pairs[2], pairs[4], pairs[6]];
    let is_real = (1..=*DAYS_IN_MONTH.get(month as usize)?).contains(&day)
        || NaiveDate::from_ymd_opt(year.cast_signed(), month, day).is_some();
    is_real.then_some([year, month, day])
}

/// The days of such a date since 1970.
#[inline]
pub fn iso_days(text: &str) -> Option<i32> {
    let [year, month, day] = iso_date(text)?;
    // Years are counted from March of the year -400, so that a leap day comes last.
    let (year, month) = if month < 3 { (year + 399, month + 9) } else { (year + 400, month - 3) };
    let days = 365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 1;
    Some(days.cast_signed() - DAYS_BEFORE_1970)
}

/// Without `day_first`, a date that needs it is not read.
pub fn moment(text: &str, day_first: Option<bool>) -> Option<Moment> {
    let mut cursor = Cursor(text.as_bytes());
    let ([year, month, day], needs_order) = cursor.date(day_first)?;
    let days = NaiveDate::from_ymd_opt(year as i32, month, day)?.to_epoch_days();
    let mut moment = Moment {
        nanos: i128::from(days) * DAY_NANOS,
        has_clock: false,
        has_zone: false,
        needs_order,
    };
    if cursor.word(", ") || cursor.one_of(b"T ").is_some() {
        (moment.nanos, moment.has_clock) = (moment.nanos + cursor.clock()?, true);
        if !cursor.0.is_empty() {
            (moment.nanos, moment.has_zone) =
                (moment.nanos - cursor.zone()? * 60_000_000_000, true);
        }
    }
    cursor.0.is_empty().then_some(moment)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_way_to_read_a_date_agrees_with_the_calendar() {
        for year in (0..10_000).step_by(25).chain(1968..1974) {
            for (month, day) in
                (0..14).flat_map(|month| [0, 1, 28, 29, 30, 31, 32].map(|day| (month, day)))
            {
                let due =
                    NaiveDate::from_ymd_opt(year, month, day).map(|date| date.to_epoch_days());
                assert_eq!(iso_days(&format!("{year:04}-{month:02}-{day:02}")), due);
            }
        }
    }
}

//! Collects what a column's values allow, and settles on the type that loses nothing.

use arrow_schema::{DataType, TimeUnit};
use serde::{Deserialize, Serialize};

use super::number::{Number, normalise, pattern, survives_as_double};
use super::shown;
use super::time::{iso_date, moment};
use crate::Table;
use crate::limits::MAX_FOOTER_LINES;

/// The types that a value can have. Those with a comma are twice those with a point.
const INT: u8 = 1;
const FLOAT: u8 = 4;
const WITH_POINT: u8 = INT | FLOAT;
const WITH_COMMA: u8 = WITH_POINT << 1;
const DAY_FIRST: u8 = 16;
const MONTH_FIRST: u8 = 32;
const BOOL: u8 = 64;

/// What some value of a column has shown.
const VALUE: u32 = 1;
const POINT_FRACTION: u32 = 1 << 1;
const COMMA_FRACTION: u32 = 1 << 2;
/// Shows that the column holds measures, and no codes such as `12E3` or names such as `Nan`.
const SURE_NUMBER: u32 = 1 << 3;
const BARE_EXPONENT: u32 = 1 << 4;
const IDENTIFIER: u32 = 1 << 5;
const ORDERED: u32 = 1 << 6;
const CLOCK: u32 = 1 << 7;
const ZONED: u32 = 1 << 8;
const UNZONED: u32 = 1 << 9;
const NANOS: u32 = 1 << 10;
const BEYOND_NANOS: u32 = 1 << 11;
const TWO_NUMBERS: u32 = 1 << 12;
const DIGITS: u32 = 1 << 13;
const NEGATIVE: u32 = 1 << 14;
const BEYOND_INT64: u32 = 1 << 15;
/// Like `1.234,5` or `-1,5`, which cannot be a list of codes as `1,5` can.
const SURE_COMMA: u32 = 1 << 16;
const ONE_DECIMAL: u32 = 1 << 17;
/// Like `1.10`. Beside one with [`ONE_DECIMAL`], no program's way to write numbers explains the zero.
const IDLE_ZERO: u32 = 1 << 18;
/// Like `101,102,103`, which may be a list or an address, unless another value is like `1,234`.
const EVEN_GROUPS: u32 = 1 << 19;
const UNEVEN_GROUPS: u32 = 1 << 20;
/// Like `2024.1.2`, which may be a version.
const SHORT_DOTTED: u32 = 1 << 21;

/// After this many values of no type, a chunk's column is not looked at any more.
const ENOUGH_ODD: u64 = 16;
/// The years that fit 64 bits as nanoseconds since 1970.
const YEARS_IN_NANOS: std::ops::Range<u32> = 1678..2262;
const NULL_WORDS: [&str; 8] = ["na", "n/a", "#n/a", "null", "none", "\\n", "-", "?"];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Evidence {
    ruled_out: u8,
    seen: u32,
    typed: u64,
    odd: u64,
    pub first_odd: Option<Box<Odd>>,
    /// A bit for each [`pattern`] that a number has had. Another of the same shows nothing new.
    #[serde(skip)]
    patterns: [u64; 4],
}

/// A value of no type, and where it is.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Odd {
    value: String,
    /// Counted from 0.
    pub line: u64,
    /// These are set once its file has been read: the rows above it and below it in the table.
    pub path: String,
    pub rows_around: Option<(u64, u64)>,
}

impl Odd {
    fn new(value: &str, line: u64) -> Box<Self> {
        Box::new(Self { value: value.chars().take(50).collect(), line, ..Self::default() })
    }
}

/// Whether text is one of the usual ways to say that a value is missing.
pub fn is_null_word(text: &str) -> bool {
    NULL_WORDS.contains(&text.trim().to_lowercase().as_str())
}

/// Whether text is a number, a date or a truth value, in any spelling.
pub fn is_typed(text: &str) -> bool {
    let mut evidence = Evidence::default();
    evidence.add(text, 0, &mut String::new());
    evidence.seen & DIGITS != 0 || evidence.typed > 0 && !evidence.allows(WITH_POINT)
}

impl Evidence {
    pub fn has_seen_enough(&self) -> bool {
        self.odd >= ENOUGH_ODD
    }

    #[inline(always)]
    pub fn add(&mut self, value: &str, line: u64, plain: &mut String) {
        if self.has_seen_enough() {
            return;
        }
        let text = value.trim_ascii();
        self.seen |= VALUE;
        // It is null in a column of any type but text.
        if text.is_empty() {
            return;
        }
        if let [b'1'..=b'9', rest @ ..] = text.as_bytes()
            && rest.len() < 15
            && rest.iter().all(u8::is_ascii_digit)
        {
            self.seen |= DIGITS;
            self.ruled_out |= !(WITH_POINT | WITH_COMMA);
            self.typed += 1;
            return;
        }
        if iso_date(text).is_some_and(|[year, ..]| YEARS_IN_NANOS.contains(&year)) {
            self.seen |= UNZONED;
            self.ruled_out |= !(DAY_FIRST | MONTH_FIRST);
            self.typed += 1;
            return;
        }
        let bit = pattern(text).map(|pattern| (usize::from(pattern / 64), 1 << (pattern % 64)));
        if bit.is_some_and(|(word, bit)| self.patterns[word] & bit != 0) {
            self.typed += 1;
            return;
        }
        self.add_new(value, line, bit, plain);
    }

    /// Takes a value that no shortcut has settled, with the `bit` of its pattern if it has one.
    #[inline(never)]
    fn add_new(&mut self, value: &str, line: u64, bit: Option<(usize, u64)>, plain: &mut String) {
        let fits = self.classify(value.trim_ascii(), plain);
        self.ruled_out |= !fits;
        if fits != 0 {
            self.typed += 1;
            bit.into_iter().for_each(|(word, bit)| self.patterns[word] |= bit);
        } else {
            self.odd += 1;
            self.first_odd.get_or_insert_with(|| Odd::new(value, line));
        }
    }

    /// The types that a value can have.
    fn classify(&mut self, text: &str, plain: &mut String) -> u8 {
        // No number starts so, and most times do.
        if let [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b'-', ..] = text.as_bytes() {
            return self.time(text);
        }
        let with_point =
            normalise(text, false, plain).map(|number| self.number(plain, number, POINT_FRACTION));
        let is_alike = !text.bytes().any(|byte| b"., ".contains(&byte));
        let with_comma = match with_point {
            Some(fits) if is_alike => Some(fits),
            _ => normalise(text, true, plain)
                .map(|number| self.number(plain, number, COMMA_FRACTION)),
        };
        if with_point.or(with_comma).is_some() {
            return with_point.unwrap_or(0) | with_comma.unwrap_or(0) << 1;
        }
        if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            return BOOL;
        }
        self.time(text)
    }

    fn time(&mut self, text: &str) -> u8 {
        let by_day = moment(text, Some(true));
        let by_month =
            by_day.filter(|found| !found.needs_order).or_else(|| moment(text, Some(false)));
        let Some(found) = by_day.or(by_month) else { return 0 };
        self.note([
            (found.needs_order && by_day != by_month, ORDERED),
            (
                !found.needs_order && text.len() < 10 && text.as_bytes().get(4) == Some(&b'.'),
                SHORT_DOTTED,
            ),
            (found.has_clock, CLOCK),
            (found.has_zone, ZONED),
            (!found.has_zone, UNZONED),
            (found.has_clock && found.nanos % 1000 != 0, NANOS),
            (i64::try_from(found.nanos).is_err(), BEYOND_NANOS),
        ]);
        by_day.map_or(0, |_| DAY_FIRST) | by_month.map_or(0, |_| MONTH_FIRST)
    }

    fn note<const N: usize>(&mut self, facts: [(bool, u32); N]) {
        self.seen |= facts.iter().fold(0, |seen, (holds, fact)| seen | (u32::from(*holds) * fact));
    }

    fn number(&mut self, plain: &str, number: Number, fraction: u32) -> u8 {
        let is_whole = !(number.has_fraction || number.has_exponent || number.is_word);
        let is_large = is_whole && plain.parse::<i64>().is_err();
        let is_identifier = number.has_prefix && (is_whole || is_padded(plain))
            || is_large && plain.parse::<u64>().is_err();
        let is_negative = plain.starts_with('-');
        let has_comma = number.has_fraction && fraction == COMMA_FRACTION;
        self.note([
            (number.has_fraction, fraction | SURE_NUMBER),
            (number.has_exponent && !number.has_bare_exponent, SURE_NUMBER),
            (number.has_bare_exponent, BARE_EXPONENT),
            (!number.is_word && !number.has_bare_exponent, DIGITS),
            (is_identifier, IDENTIFIER),
            (is_negative, NEGATIVE),
            (is_large, BEYOND_INT64),
            (
                has_comma && (number.first_group.is_some() || is_negative || number.has_exponent),
                SURE_COMMA,
            ),
            (number.decimals == 1, ONE_DECIMAL),
            (number.first_group == Some(3), EVEN_GROUPS),
            (matches!(number.first_group, Some(1 | 2)), UNEVEN_GROUPS),
            (number.decimals == 2 && !number.has_exponent && plain.ends_with('0'), IDLE_ZERO),
        ]);
        let types = (u8::from(is_whole && plain != "-0") * INT)
            | (u8::from(!is_large && survives_as_double(plain, number)) * FLOAT);
        if is_identifier { 0 } else { types }
    }

    /// A JSON number, which is surely one.
    pub fn add_number(&mut self, text: &str, line: u64, plain: &mut String) {
        self.add(text, line, plain);
        self.seen = (self.seen | SURE_NUMBER | DIGITS) & !IDLE_ZERO;
    }

    /// A JSON string, which stays one.
    pub fn add_text(&mut self, text: &str, line: u64) {
        (self.ruled_out, self.seen, self.odd) = (u8::MAX, self.seen | VALUE, self.odd + 1);
        self.first_odd.get_or_insert_with(|| Odd::new(text, line));
    }

    pub fn merge(&mut self, later: Self) {
        (self.ruled_out, self.seen) = (self.ruled_out | later.ruled_out, self.seen | later.seen);
        (self.typed, self.odd) = (self.typed + later.typed, self.odd + later.odd);
        self.first_odd = self.first_odd.take().or(later.first_odd);
    }

    pub fn is_empty(&self) -> bool {
        self.seen & VALUE == 0
    }

    fn allows(&self, types: u8) -> bool {
        !self.ruled_out & types != 0
    }

    /// Whether the column has a decimal comma, if its numbers can be read in only one way.
    pub fn shows_comma(&self) -> Option<bool> {
        match (self.allows(WITH_POINT), self.allows(WITH_COMMA)) {
            (true, false) if self.seen & POINT_FRACTION != 0 => Some(false),
            (false, true) if self.seen & COMMA_FRACTION != 0 => Some(true),
            _ => None,
        }
    }

    /// Whether its commas are surely decimal, and could not divide a list such as `2,3`.
    pub fn proves_comma(&self) -> bool {
        self.shows_comma() == Some(true) && self.seen & SURE_COMMA != 0
    }

    /// Whether its commas all have two digits or more after them, as in prices.
    pub fn suggests_comma(&self) -> bool {
        self.shows_comma() == Some(true) && self.seen & ONE_DECIMAL == 0
    }

    /// What else the values may be, if they were given their type on thin evidence.
    pub fn other_reading(&self, found: &DataType, table: &Table) -> Option<&'static str> {
        let has = |facts: u32| self.seen & facts == facts;
        match found {
            DataType::Float64 if has(IDLE_ZERO | ONE_DECIMAL) => {
                Some("as numbers, so that 1.10 and 1.1 are the same; if they are versions or lists")
            }
            DataType::Int64 | DataType::UInt64
                if has(EVEN_GROUPS) && !has(UNEVEN_GROUPS) && table.decimal_comma.is_none() =>
            {
                Some("as numbers like 100,200,300; if they are lists or addresses")
            }
            DataType::Date32 if has(SHORT_DOTTED) => {
                Some("as dates like 2024.1.2; if they are versions")
            }
            _ => None,
        }
    }

    /// Whether it has numbers such as `51.507`, which a decimal comma would make a thousand times larger.
    pub fn has_doubtful_points(&self) -> bool {
        self.allows(WITH_POINT) && self.allows(WITH_COMMA) && self.seen & POINT_FRACTION != 0
    }

    /// Keeps one way to read a file's numbers. With none known, `1,234` stays text, and so does
    /// `1.234` in a file of a kind that often has decimal commas.
    pub fn settle(&mut self, comma: Option<bool>, often_commas: bool) {
        let doubtful = COMMA_FRACTION | if often_commas { POINT_FRACTION } else { 0 };
        let (was_number, in_two_ways) = (
            self.allows(WITH_POINT | WITH_COMMA),
            self.allows(WITH_POINT) && self.allows(WITH_COMMA),
        );
        let numbers = match comma {
            Some(true) => self.ruled_out >> 1 & WITH_POINT,
            None if in_two_ways && self.seen & doubtful != 0 => WITH_POINT,
            _ => self.ruled_out & WITH_POINT,
        };
        self.ruled_out = self.ruled_out & !WITH_POINT | numbers | WITH_COMMA;
        self.note([(
            was_number
                && !self.allows(WITH_POINT)
                && self.seen & (POINT_FRACTION | COMMA_FRACTION) != 0,
            TWO_NUMBERS,
        )]);
    }

    /// The order of day and month, if the dates allow only one, or if it makes no difference.
    pub fn day_first(&self) -> Option<bool> {
        match (self.allows(DAY_FIRST), self.allows(MONTH_FIRST)) {
            (true, true) if self.seen & ORDERED != 0 => None,
            (false, false) => None,
            (by_day, _) => Some(by_day),
        }
    }

    /// The flag that would settle the column, if its values can be read in two ways.
    pub fn doubt(&self, table: &Table) -> Option<&'static str> {
        let day_first = table.day_first;
        if self.seen & TWO_NUMBERS != 0 && self.odd == 0 && table.decimal_comma.is_none() {
            return Some(
                "its numbers may have a decimal point or a comma; say which with --decimal",
            );
        }
        (self.allows(DAY_FIRST) && day_first.or(self.day_first()).is_none())
            .then_some("its dates can be read in two ways; say which with --date-order dmy or mdy")
    }

    /// The type, once [settled](Self::settle).
    pub fn data_type(&self, day_first: Option<bool>) -> DataType {
        let has = |facts: u32| self.seen & facts == facts;
        let order = day_first
            .or(self.day_first())
            .map_or(0, |by_day| if by_day { DAY_FIRST } else { MONTH_FIRST });
        let is_measure = has(SURE_NUMBER) || has(DIGITS) && !has(BARE_EXPONENT);
        match () {
            () if self.is_empty() => DataType::Null,
            () if self.typed == 0 => DataType::Utf8,
            () if self.allows(BOOL) => DataType::Boolean,
            () if self.allows(INT) && !has(BEYOND_INT64) => DataType::Int64,
            () if self.allows(INT) && !has(NEGATIVE) => DataType::UInt64,
            () if self.allows(FLOAT) && is_measure => DataType::Float64,
            () if !self.allows(order) || has(ZONED | UNZONED) || has(NANOS | BEYOND_NANOS) => {
                DataType::Utf8
            }
            () if !has(CLOCK) => DataType::Date32,
            () => DataType::Timestamp(
                if has(NANOS) { TimeUnit::Nanosecond } else { TimeUnit::Microsecond },
                has(ZONED).then(|| "UTC".into()),
            ),
        }
    }

    /// Why a column that is mostly of some type is text, and what to do.
    pub fn remark(&self) -> Option<String> {
        let Odd { value, line, path, rows_around } =
            &**self.first_odd.as_ref().filter(|_| self.typed > 0 && self.seen & IDENTIFIER == 0)?;
        let advice = match *rows_around {
            _ if is_null_word(value) => {
                format!("if that means null, use --null {value:?} --null \"\"")
            }
            _ if self.typed < self.odd => return None,
            Some(_) if value.starts_with('#') => {
                "if that is a comment, use --comment '#'".to_owned()
            }
            Some((0, _)) => {
                "if that row is part of the header, look at --skip-rows; --types sets a type"
                    .to_owned()
            }
            Some((_, below)) if below < MAX_FOOTER_LINES as u64 => {
                format!(
                    "if that starts a footer, use --skip-footer {}; --types sets a type",
                    below + 1
                )
            }
            _ => "--types sets a type".to_owned(),
        };
        Some(format!("{path} has {} in row {}; {advice}", shown(value), line + 1))
    }
}

/// Like `01.50`.
fn is_padded(plain: &str) -> bool {
    matches!(plain.trim_start_matches('-').as_bytes(), [b'0', b'0'..=b'9', ..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortcuts_show_what_a_full_look_at_each_value_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let digits = |random: &mut fastrand::Rng, len| {
            String::from_iter((0..len).map(|_| if random.bool() { '0' } else { random.digit(10) }))
        };
        let (plain, mut by_pattern) = (&mut String::new(), std::collections::HashMap::new());
        for _ in 0..100_000 {
            let lengths = [random.usize(..9), random.usize(..9)];
            let [whole, decimals] = lengths.map(|len| digits(&mut random, len));
            let text = match random.u8(..5) {
                0 => format!(
                    "{:04}-{:02}-{:02}",
                    random.u32(..3000),
                    random.u8(..14),
                    random.u8(..33)
                ),
                1 => whole + "0",
                2 => format!("-{whole}"),
                3 => format!("-{whole}.{decimals}"),
                _ => format!("{whole}.{decimals}"),
            };
            let (mut quick, mut full) = (Evidence::default(), Evidence::default());
            quick.add(&text, 0, plain);
            let shown = (!full.classify(&text, plain), full.seen | VALUE);
            assert_eq!((quick.ruled_out, quick.seen), shown, "{text}");
            if let Some(pattern) = pattern(&text) {
                assert_eq!(*by_pattern.entry(pattern).or_insert(shown), shown, "{text}");
            }
        }
    }
}

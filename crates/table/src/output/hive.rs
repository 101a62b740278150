//! Spells a row's values as Hive's `column=value` folders.

use std::fmt::Write;

use arrow_array::{Array, ArrayRef};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::DataType;

use crate::input::{NULL_FOLDER, parse_folder_value};
use crate::keys::canonical;
use crate::limits::MAX_NAME_BYTES;
use crate::{ErrorKind, Result};

/// What Hive escapes, besides control characters.
const ESCAPED: &str = "\"#%'*/:=?\\{[]^";

/// With `first_too`, the first character is escaped as well. It must then be ASCII.
fn escaped(text: &str, first_too: bool) -> String {
    let mut name = String::new();
    for (place, letter) in text.char_indices() {
        if letter.is_ascii_control() || ESCAPED.contains(letter) || first_too && place == 0 {
            let _ = write!(name, "%{:02X}", u32::from(letter));
        } else {
            name.push(letter);
        }
    }
    name
}

/// How the names of a column's folders start. Readers skip a name that starts with `.` or `_`.
pub fn prefix(column: &str) -> String {
    escaped(column, column.starts_with(['.', '_'])) + "="
}

/// The folder for one `value` of a plain type. It is one name, with no slash, and is never `.` or `..`.
pub fn folder_name(column: &str, value: &ArrayRef) -> Result<String> {
    if value.logical_null_count() > 0 {
        return Ok(prefix(column) + NULL_FOLDER);
    }
    let value = canonical(value);
    let text = as_text(&value)?;
    let refuse = |why: &str| {
        let shown = String::from_iter(text.chars().take(60));
        Err(ErrorKind::Key.says(format!(
            "the value {shown:?} of {column:?} cannot name a folder: {why}; partition by another column"
        )))
    };
    let read_back = parse_folder_value(Some(&text), value.data_type());
    if read_back.is_none_or(|read| canonical(&read).to_data() != value.to_data()) {
        return refuse("it would not be read back as it is");
    }
    // DuckDB takes the word for a null too.
    let looks_null = text == NULL_FOLDER || text.eq_ignore_ascii_case("null");
    let name = prefix(column) + &escaped(&text, looks_null);
    if name.len() > MAX_NAME_BYTES {
        return refuse(&format!(
            "the name would have {} bytes, of at most {MAX_NAME_BYTES}",
            name.len()
        ));
    }
    Ok(name)
}

fn as_text(value: &ArrayRef) -> Result<String> {
    let options = FormatOptions::new().with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"));
    let options = options.with_datetime_format(Some("%Y-%m-%d"));
    // A moment is spelled in UTC, so that an hour that clocks repeat has two names.
    let (value, zone) = match value.data_type() {
        &DataType::Timestamp(unit, Some(_)) => {
            let in_utc = value.to_data().into_builder().data_type(DataType::Timestamp(unit, None));
            (arrow_array::make_array(in_utc.build()?), "Z")
        }
        _ => (value.clone(), ""),
    };
    Ok(format!("{}{zone}", ArrayFormatter::try_new(&value, &options)?.value(0)))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{Date32Array, LargeStringArray};

    use super::*;

    #[test]
    fn odd_values_stay_one_name_and_apart_from_null() {
        let name = |text: Option<&str>| {
            folder_name("_c/", &(Arc::new(LargeStringArray::from(vec![text])) as _))
        };
        for (text, due) in [
            (None, "__HIVE_DEFAULT_PARTITION__"),
            (Some("__HIVE_DEFAULT_PARTITION__"), "%5F_HIVE_DEFAULT_PARTITION__"),
            (Some("../a b=é%\n\0"), "..%2Fa b%3Dé%25%0A%00"),
            (Some(""), ""),
        ] {
            assert_eq!(name(text).unwrap(), format!("%5Fc%2F={due}"));
        }
        assert!(name(Some(&"/".repeat(90))).unwrap_err().message.contains("278 bytes"));
        assert!(folder_name("day", &(Arc::new(Date32Array::from(vec![i32::MAX])) as _)).is_err());
    }
}

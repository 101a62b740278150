//! Columns of integers that count something other than themselves, which only metadata tells.

use arrow_schema::Field;

use super::note::{self, parsed};

/// What a column's integers count, if they are not plain numbers. Such a column meets only its like.
pub fn counted(field: &Field) -> Option<String> {
    if field.extension_type_name() == Some("pandas.period") {
        return Some(format!(
            "pandas periods {}",
            field.extension_type_metadata().unwrap_or_default()
        ));
    }
    let note = parsed(field.metadata(), note::SPARK)?;
    let first_unit = note["type"].as_str()?.strip_prefix("interval ")?;
    let is_months = first_unit.starts_with("year") || first_unit.starts_with("month");
    Some(format!("Spark intervals in {}", if is_months { "months" } else { "microseconds" }))
}

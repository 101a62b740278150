//! Reads CSV, TSV and JSON Lines.
//!
//! A job's planner reads every such file once, to find its form, its pieces and the types that lose
//! nothing. Workers then read the pieces with that knowledge, and guess nothing.

mod bad_rows;
mod column;
mod csv;
mod dialect;
mod encoding;
mod evidence;
mod fault;
mod findings;
mod head;
mod json;
mod layout;
mod lines;
mod number;
mod read;
mod scan;
mod shape;
mod sniff;
mod spelling;
mod stream;
#[cfg(test)]
mod tests;
mod time;
mod unpack;

pub use self::bad_rows::{BadRow, save_bad_rows};
pub use self::column::{Style, parse_column};
pub use self::dialect::Dialect;
use self::fault::Fault;
pub use self::fault::shown;
pub use self::layout::TextLayout;
pub use self::number::amount;
pub use self::read::read;
pub use self::scan::{Scan, Scanned};
pub use self::shape::Shape;
pub use self::spelling::Spelling;

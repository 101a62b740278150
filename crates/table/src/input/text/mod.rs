//! Reads CSV, TSV and JSON Lines.
//!
//! A *scan* looks at every value of a file, to find its form, its pieces and the types that lose nothing.
//! A reader then has that knowledge, and guesses nothing. A reader of a *draft* has only what a sample has
//! shown, and scans as it reads.

mod bad_rows;
mod column;
mod csv;
mod dialect;
mod encoding;
mod ends;
mod evidence;
mod fault;
mod findings;
mod head;
mod json;
mod layout;
mod lines;
mod number;
mod read;
pub mod saved;
mod scan;
mod shape;
mod sniff;
mod spelling;
mod stream;
mod stretches;
#[cfg(test)]
mod tests;
mod time;
mod unpack;

pub use self::bad_rows::{BadRow, save_bad_rows};
pub use self::column::{Style, parse_column};
pub use self::dialect::Dialect;
use self::fault::Fault;
pub use self::fault::shown;
pub use self::findings::Findings;
pub use self::layout::TextLayout;
pub use self::number::amount;
pub use self::read::{Reporting, read};
pub use self::scan::{Place, Scan, Scanned};
pub use self::shape::Shape;
pub use self::spelling::Spelling;
pub use self::stretches::Stretches;

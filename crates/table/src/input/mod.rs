//! Tables in files: finds the files, settles their one schema, and reads them in pieces.

mod ahead;
mod buckets;
mod columns;
mod doubts;
mod fetch;
mod find;
mod folder_types;
mod format;
mod in_memory;
mod ipc;
mod keys;
mod managed;
mod members;
mod parquet;
mod read;
mod report;
mod source;
mod survey;
mod table;
mod text;
mod unread;

pub(crate) use self::ahead::{Group, ReadAhead};
pub(crate) use self::buckets::Buckets;
pub(crate) use self::fetch::Wanted;
pub(crate) use self::find::NULL_FOLDER;
pub(crate) use self::folder_types::{FolderColumn, fits_a_folder, parse_folder_value};
pub use self::in_memory::Described;
pub use self::read::Batches;
pub use self::source::{Input, Source};
pub(crate) use self::survey::stored_schema;
pub use self::table::{InputFormat, Quotes, Table, parse_type};
pub use self::text::Dialect;
pub use self::unread::ScanTask;
pub(crate) use self::unread::UnreadInput;

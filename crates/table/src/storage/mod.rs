//! The one way to files. A back end implements [`Storage`](interface::Storage) and [`Commit`], and [`of`]
//! finds it by the scheme of a path.

mod backends;
mod calls;
mod fetched;
mod hidden_name;
mod interface;
mod listings;
mod local;
mod parallel;
mod reader;
mod refusals;
mod s3;
mod stored_file;

pub use overhand_s3::Upload;

pub use self::backends::{
    exists, folders_above, is_folder, is_remote, names_in, of, stat, without_end_slash,
};
pub use self::calls::StorageCall;
pub use self::fetched::{Fetched, Requests};
pub use self::interface::{
    AcceptedPart, BAD_ROWS_ENDING, Commit, Entry, Existing, NewFile, OpenFile, OutputPlace,
    OutputRules, Owner, SUCCESS, UNFINISHED, Written, bad_rows_path,
};
pub use self::listings::with_listings;
pub use self::parallel::{both, in_parallel, look_at_each};
pub use self::reader::FileReader;
pub use self::refusals::folder_exists;
pub use self::s3::{put_object, remove_objects, set_upload_room};
pub use self::stored_file::StoredFile;

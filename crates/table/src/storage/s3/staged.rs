//! Makes unfinished uploads of what was written in the hidden folder: the bad rows, and the parts that had
//! to be read again or whose names were not yet known.

use std::io;
use std::path::Path;
use std::sync::Arc;

use overhand_s3::Upload;

use super::hidden::{BAD_ROWS, Hidden};
use super::location::Location;
use super::new_object::NewObject;
use super::reader::ObjectReader;
use crate::limits::MAX_UPLOAD_PARTS;
use crate::storage::interface::{BAD_ROWS_ENDING, NewFile, Version};
use crate::storage::reader::FileReader;

/// The server copies this much well within a request's patience.
const COPIED_PART_BYTES: u64 = 128 << 20;

/// Has the server copy an object into an upload to `key`. No byte comes to this machine.
pub fn copy_to_upload(hidden: &Hidden, source: &Path, key: &str) -> io::Result<Upload> {
    let source = Location::of(source)?;
    let found = source.bucket.head(&source.key);
    let mut upload = hidden.begin_upload(key)?;
    let len = source.wait("find", found)?.ok_or(io::ErrorKind::NotFound)?.len;
    let step = COPIED_PART_BYTES.max(len.div_ceil(MAX_UPLOAD_PARTS as u64));
    let copies = (0..len.max(1)).step_by(step as usize).enumerate().map(|(place, start)| {
        // S3 takes a range only of an object of more than 5 MB.
        let range = (len > step).then(|| start..len.min(start + step));
        source.bucket.copy_part(&upload, place, &source.key, range)
    });
    upload.parts = source.wait_for_all("copy", copies)?;
    Ok(upload)
}

fn open(place: Location) -> io::Result<Option<FileReader>> {
    let found = place.wait("find", place.bucket.head(&place.key))?.filter(|object| object.len > 0);
    Ok(found.map(|object| {
        let version = Version { len: object.len, tag: object.tag };
        FileReader::new(Arc::new(ObjectReader::new(place, &version)), version.len)
    }))
}

type KeyAndTag = (String, String);

/// The upload of a job's bad rows, after those of earlier appends. If it has none, those of an earlier
/// result must not pass for its own, and their key and tag are given instead.
pub fn bad_rows_upload(
    hidden: &Hidden,
    target: &Location,
    append: bool,
) -> io::Result<(Option<Upload>, Option<KeyAndTag>)> {
    let place = target.at(format!("{}{BAD_ROWS_ENDING}", target.key));
    let Some(own) = open(target.at(hidden.0.key_of(BAD_ROWS)))? else {
        let earlier = place.wait("find", place.bucket.head(&place.key))?.filter(|_| !append);
        return Ok((None, earlier.map(|object| (object.key, object.tag))));
    };
    let earlier = if append { open(place.clone())? } else { None };
    let mut all = Box::new(NewObject::new(place, hidden.clone(), true)?);
    for mut rows in earlier.into_iter().chain([own]) {
        io::copy(&mut rows, &mut all)?;
    }
    Ok((all.finish()?.upload, None))
}

//! Shows a bucket's keys as files in folders. A folder is there if a key starts with its name and a slash.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use overhand_s3::Object;

use super::location::Location;
use crate::storage::interface::{Entry, Version};
use crate::storage::listings::{Folder, known};
use crate::storage::parallel::both;

fn file(object: Object) -> Entry {
    Entry::File(Version { len: object.len, tag: object.tag })
}

fn last_name(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or(key)
}

/// Consoles and Hadoop make a folder as an empty object whose key ends with a slash. A listing drops
/// that slash, so only a look at the key tells it from an empty file. Gives those that are folders.
fn folder_markers(
    place: &Location,
    objects: &[Object],
    folders: &HashSet<&str>,
) -> io::Result<HashSet<String>> {
    let empty = objects.iter().filter(|object| object.len == 0).map(|object| &object.key);
    let (mut markers, mut doubtful): (Vec<_>, Vec<_>) =
        empty.partition(|key| folders.contains(key.as_str()));
    // Nothing that is hidden is read, whichever it is.
    let is_hidden = |name: &str| name.starts_with(['.', '_']) && !name.contains('=');
    doubtful.retain(|key| !key[place.key.len()..].split('/').any(is_hidden));
    let found = place.wait_for_all("find", doubtful.iter().map(|key| place.bucket.head(key)))?;
    markers.extend(
        doubtful.into_iter().zip(found).filter(|(_, found)| found.is_none()).map(|(key, _)| key),
    );
    Ok(markers.into_iter().cloned().collect())
}

/// Lists all below a folder, and gives that and each folder within by its path.
pub fn list_tree(place: &Location) -> io::Result<HashMap<PathBuf, Folder>> {
    let prefix = place.prefix();
    let mut objects = place.list(&prefix, false)?.0;
    objects.retain(|object| object.key.len() > prefix.len() && object.key.starts_with(&prefix));
    let inner = objects.iter().flat_map(|object| {
        object
            .key
            .match_indices('/')
            .map(|(end, _)| &object.key[..end])
            .filter(|key| key.len() > prefix.len())
    });
    let inner = HashSet::<&str>::from_iter(inner);
    let markers = folder_markers(place, &objects, &inner)?;
    let mut tree = HashMap::from([(place.key.clone(), Folder::new())]);
    let mut add = |key: &str, entry: Entry| {
        if matches!(entry, Entry::Folder) {
            tree.entry(key.to_owned()).or_default();
        }
        let (above, name) = key.rsplit_once('/').unwrap_or(("", key));
        tree.entry(above.to_owned()).or_default().insert(name.to_owned(), entry);
    };
    for key in inner.iter().copied().chain(markers.iter().map(String::as_str)) {
        add(key, Entry::Folder);
    }
    for object in objects.iter().filter(|object| !markers.contains(&object.key)) {
        if inner.contains(object.key.as_str()) {
            let what = format!("{:?} is both an object and a folder; rename one", object.key);
            return Err(io::Error::other(what));
        }
        add(&object.key, file(object.clone()));
    }
    Ok(tree.into_iter().map(|(key, folder)| (place.at(key).path(), folder)).collect())
}

/// Lists all below a folder for the present step.
pub fn remember_tree(place: &Location) -> io::Result<()> {
    let tree = list_tree(place)?;
    known(|known| known.folders.extend(tree));
    Ok(())
}

fn one_level(place: &Location, objects: Vec<Object>, folders: Vec<String>) -> Folder {
    // The folder's own marker is among them.
    let files = objects.into_iter().filter(|object| object.key != place.key);
    let files = files.map(|object| (last_name(&object.key).to_owned(), file(object)));
    files.chain(folders.iter().map(|key| (last_name(key).to_owned(), Entry::Folder))).collect()
}

pub fn names_in(path: &Path) -> io::Result<Vec<String>> {
    let remembered = known(|known| match known.folders.get(path) {
        Some(folder) => Some(Vec::from_iter(folder.keys().cloned())),
        None => matches!(known.entry(path), Some(None)).then(Vec::new),
    });
    if let Some(names) = remembered.flatten() {
        return Ok(names);
    }
    let place = Location::of(path)?;
    let (objects, folders) = place.list(&place.prefix(), true)?;
    let folder = one_level(&place, objects, folders);
    let names = folder.keys().cloned().collect();
    known(|known| known.folders.insert(path.to_owned(), folder));
    Ok(names)
}

pub fn entry_at(path: &Path) -> io::Result<Option<Entry>> {
    if let Some(entry) = known(|known| known.entry(path)).flatten() {
        return Ok(entry);
    }
    let place = Location::of(path)?;
    let entry = match object_at(&place, path)? {
        Some(object) => Some(file(object)),
        None => {
            let page = place.wait("list", place.bucket.list(&place.prefix(), true, None))?;
            let is_empty =
                page.objects.is_empty() && page.folders.is_empty() && page.next.is_none();
            (!is_empty || place.key.is_empty()).then_some(Entry::Folder)
        }
    };
    known(|known| known.entries.insert(path.to_owned(), entry.clone()));
    Ok(entry)
}

/// A path that ends with a slash names no object.
fn object_at(place: &Location, path: &Path) -> io::Result<Option<Object>> {
    if place.key.is_empty() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Ok(None);
    }
    place.wait("find", place.bucket.head(&place.key))
}

/// Finds out at once all that is asked of an input: what it is, all that it holds, and what lies beside it
/// and above it. Fails only if it cannot tell what the input is.
pub fn look_around(path: &Path) -> io::Result<()> {
    let place = Location::of(path)?;
    let above = std::iter::successors(place.parent(), Location::parent);
    let pages = Vec::from_iter(above.map(|own| (own.bucket.list(&own.prefix(), true, None), own)));
    let (object, tree) = both(|| object_at(&place, path), || list_tree(&place));
    let entry = match (object, tree) {
        (Ok(Some(object)), _) if object.len > 0 => Some(file(object)),
        (_, Ok(tree)) if place.key.is_empty() || tree.values().any(|folder| !folder.is_empty()) => {
            known(|known| known.folders.extend(tree));
            Some(Entry::Folder)
        }
        (Ok(Some(object)), _) => Some(file(object)),
        (_, Err(error)) | (Err(error), _) => return Err(error),
        (Ok(None), Ok(_)) => None,
    };
    known(|known| known.entries.insert(path.to_owned(), entry));
    for (page, folder) in pages {
        // One that is large, or that this user may not list, is asked name by name.
        if let Ok(page) = folder.wait("list", page)
            && page.next.is_none()
        {
            let listed = one_level(&folder, page.objects, page.folders);
            known(|known| known.folders.entry(folder.path()).or_insert(listed).len());
        }
    }
    Ok(())
}

/// The files below a folder, at any depth, as they are now. Each comes with its tag.
pub fn files_below(place: &Location) -> io::Result<Vec<(PathBuf, String)>> {
    let tree = list_tree(place)?;
    let files = tree.iter().flat_map(|(path, folder)| {
        folder.iter().filter_map(|(name, entry)| match entry {
            Entry::File(version) => Some((path.join(name), version.tag.clone())),
            _ => None,
        })
    });
    let mut files = Vec::from_iter(files);
    files.sort();
    known(|known| known.folders.extend(tree));
    Ok(files)
}

//! A job's schema: what its files declare, and the plain types that it works in.

pub(crate) mod categories;
mod convert;
mod counts;
mod geo;
pub(crate) mod logical;
mod names;
mod note;
pub(crate) mod notes;
pub(crate) mod pandas;
pub(crate) mod spark;
mod table;
mod types;
mod unify;

pub(crate) use self::categories::Categories;
pub(crate) use self::convert::{convert, overflow, restore, retype, uuids_as_text};
pub(crate) use self::counts::counted;
pub(crate) use self::names::{Aliases, find_name, folded, warn_of_twins};
pub use self::table::TableSchema;
pub(crate) use self::types::{
    children, contains, leaf_types, map_leaves, plain_type, rewrite, storable, with_type,
};
pub(crate) use self::unify::{Unifier, common_field, described};

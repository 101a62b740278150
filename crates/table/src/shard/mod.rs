//! The shard: the rows of one batch that belong to one partition, in one buffer.

mod codes;
mod fill;
mod flat;
mod gather;
pub mod layout;
mod nested;
mod parcel;
mod part;
mod scatter;
mod steps;
#[cfg(test)]
mod tests;

pub use self::gather::gather;
pub(crate) use self::gather::gather_coded;
pub(crate) use self::layout::{fixed_values, varying_parts};
pub use self::parcel::{Parcel, Shard};
pub use self::scatter::scatter;
pub(crate) use self::scatter::{Allocate, scatter_with};
pub(crate) use self::steps::{most_rows_to_scatter, scatter_in_steps};

//! The end of a job's hold on its hidden folder.

use std::io;

use overhand_s3::Condition;

use super::hidden::{APPEARED, Claim, Hidden};
use super::location::Location;
use super::marker::Marker;
use crate::storage::interface::Owner;
use crate::storage::parallel::both;

/// Leaves a run's parts to the next. A commit that it has decided is finished.
pub fn release(target: &Location, hidden: &Hidden, run: u64) -> io::Result<()> {
    if let Some((claim, tag)) = hidden.claim()?.filter(|(claim, _)| claim.run == run) {
        if !matches!(claim.owner, Owner::Nobody) {
            hidden
                .set_claim(&Claim { owner: Owner::Nobody, ..claim }, Condition::Unchanged(tag))?;
        }
        Marker::settle_for(target, hidden, Marker::find(target)?)?;
    }
    Ok(())
}

/// Removes all that a run has written and that has not appeared, unless a rerun has taken it.
pub fn discard(target: &Location, hidden: &Hidden, run: u64) -> io::Result<()> {
    let (claim, (marker, listed)) =
        both(|| hidden.claim(), || both(|| Marker::find(target), || hidden.objects()));
    let (claim, listed) = (claim?, listed?);
    if claim.as_ref().is_some_and(|(claim, _)| claim.run != run) {
        return Ok(());
    }
    // While the claim is there: if the commit cannot be finished now, a rerun must know it for its own.
    if let Err(error) = marker.and_then(|marker| Marker::settle_for(target, hidden, marker)) {
        return release(target, hidden, run).and(Err(error));
    }
    if claim.is_some() || !listed.is_empty() {
        hidden.remove_claim()?;
        // A commit looks for its claim after it has put its marker. So one of the two sees the other.
        let settle = || Marker::settle_for(target, hidden, Marker::find(target)?);
        if listed.iter().any(|object| object.key == hidden.0.key_of(APPEARED)) {
            // No marker of this job can need its uploads any more.
            let (swept, settled) = both(|| hidden.sweep(&listed), settle);
            swept.and(settled)?;
        } else {
            settle()?;
            hidden.sweep(&listed)?;
        }
    }
    hidden.wait_for_late_writes();
    Ok(())
}

/// There is no caller to give the error to, and the next run will try again.
pub fn warn_of(hidden: &Hidden, ended: io::Result<()>) {
    if let Err(error) = ended {
        tracing::warn!(
            "{} cannot be cleared up: {error}; the next job with this output will do that",
            hidden.0.path().display()
        );
    }
}

//! Has the pieces that a step will read fetched ahead, if they are in an object store.

use std::sync::Arc;

use super::TablePlan;
use super::stage::Stage;
use crate::input::{Group, ReadAhead, Wanted};
use crate::{Piece, Workspace};

/// Which columns of its pieces a step reads.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub enum Columns {
    All,
    Keys,
}

impl Stage {
    pub(super) fn reads_remotely(&self) -> bool {
        self.files().any(|source| source.is_remote())
    }
}

impl TablePlan {
    /// Whether its steps should be given a workspace that [reads ahead](Self::read_ahead).
    #[doc(hidden)]
    pub fn reads_remotely(&self) -> bool {
        self.stage.reads_remotely()
    }

    /// The side whose pieces the parts of a job with no exchange are made of.
    #[doc(hidden)]
    pub fn streamed_side(&self) -> usize {
        self.broadcast_side().map_or(0, |small| 1 - small)
    }

    /// A workspace in which the pieces of some sides can be read in turn, without waiting for a network. This
    /// call waits for the first of them.
    #[doc(hidden)]
    pub fn read_ahead(
        self: &Arc<Self>,
        workspace: Arc<dyn Workspace>,
        sides: &[(usize, Vec<Piece>)],
        columns: Columns,
    ) -> Arc<dyn Workspace> {
        if !self.reads_remotely() {
            return workspace;
        }
        let groups =
            sides.iter().filter_map(|(side, pieces)| self.fetch_groups(*side, pieces, columns));
        ReadAhead::start(workspace, groups.flatten().collect())
    }

    fn fetch_groups(
        self: &Arc<Self>,
        number: usize,
        pieces: &[Piece],
        columns: Columns,
    ) -> Option<Vec<Group>> {
        let side = self.stage.side(number).ok()?;
        let columns = match columns {
            Columns::All => side.source.schema().plain().clone(),
            Columns::Keys => side.key_schema().ok()?,
        };
        let as_group = |pieces: Vec<Piece>| -> Group {
            let (plan, wanted) =
                (self.clone(), Wanted { columns: columns.clone(), most_bytes: u64::MAX });
            Box::new(move |workspace| {
                let source = plan.stage.sides[number].source.files();
                source
                    .map(|source| source.fetch_all(&pieces, &wanted, workspace))
                    .unwrap_or_default()
            })
        };
        let groups =
            side.source.files().ok()?.fetch_groups(pieces.iter().flat_map(Piece::stretches));
        Some(groups.into_iter().map(as_group).collect())
    }
}

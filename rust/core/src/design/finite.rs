//! The search for NaN and infinity, at the speed of memory.

use super::atoms::with_values;
use super::{Block, Order};
use crate::linalg::vector::largest;
use crate::{Result, runtime};

const VALUES_AT_ONCE: usize = 1 << 16;

/// `~isfinite(hstack(blocks)).all(axis=0)`
pub fn non_finite_columns(blocks: &[Block]) -> Result<Vec<bool>> {
    Ok(runtime::map(blocks, of_block)?.concat())
}

fn of_block(block: &Block) -> Result<Vec<bool>> {
    let mut flags = vec![false; block.n_columns];
    with_values!(block.values, values => {
        let n_rows = values.len() / block.n_columns.max(1);
        let is_sound = runtime::map(values.chunks(VALUES_AT_ONCE), |part| Ok(largest(part).is_finite()))?;
        for (part, _) in runtime::pieces(values.len(), VALUES_AT_ONCE).zip(is_sound).filter(|e| !e.1) {
            for place in part.filter(|&place| !values[place].is_finite()) {
                flags[match block.order {
                    Order::ByRow => place % block.n_columns,
                    Order::ByColumn => place / n_rows,
                }] = true;
            }
        }
    });
    Ok(flags)
}

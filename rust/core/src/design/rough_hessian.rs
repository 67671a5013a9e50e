//! The weighted products of rough columns, which never leave single precision on the way.

use std::ops::Range;

use faer::Mat;

use super::rough::{LINES_AT_ONCE, narrowed};
use super::{Centred, Column};
use crate::Result;
use crate::linalg::cross::{LEFTS_AT_ONCE, RIGHTS_AT_ONCE, add_cross_of};
use crate::linalg::vector::largest;
use crate::linalg::{Wide, vectorised};
use crate::runtime::{self, pieces};

/// With one more for the sums that their centres need, these make whole groups.
const COLUMNS_AT_ONCE: usize = 64 * LEFTS_AT_ONCE - 1;
/// With few columns, the rows are split as well, towards this many tasks.
const LEAST_TASKS: usize = 6;

/// A column as `values * share - centre`, and the size of those values.
#[derive(Clone, Copy)]
struct Factor<'a> {
    values: &'a [Wide],
    share: f64,
    centre: f64,
    size: f64,
}

impl<'a> Factor<'a> {
    /// `None` unless the column is rough or constant.
    fn of(Centred { column, centre }: &'a Centred, ones: &'a [Wide]) -> Option<Self> {
        let (values, share, size) = match column {
            Column::Rough(copy) => (&copy.lines[..], 1.0, copy.size),
            Column::Sparse { rows: [], .. } => (ones, 0.0, 1.0),
            _ => return None,
        };
        Some(Self { values, share, centre: *centre, size })
    }

    /// `out[:] = self[lines] / size * weights[lines]`
    fn weigh(&self, lines: Range<usize>, weights: &[Wide], out: &mut [Wide]) {
        let [values, weights]: [&[f32]; 2] =
            [self.values, weights].map(|own| bytemuck::cast_slice(&own[lines.clone()]));
        let [slope, centre] = [self.share, self.centre].map(|own| (own / self.size) as f32);
        let each = bytemuck::cast_slice_mut(out).iter_mut().zip(values.iter().zip(weights));
        vectorised(
            #[inline(always)]
            move || each.for_each(|(out, (z, w)): (&mut f32, _)| *out = (z * slope - centre) * w),
        );
    }
}

/// `few.T @ (weights[:, None] * many)`, if all are rough or constant. Of each row, only as many
/// entries as `ends` says are wanted, and those never fall.
pub fn weighted_cross(
    columns: [&[&Centred]; 2],
    ends: &[usize],
    weights: &[f64],
) -> Result<Option<Mat<f64>>> {
    if !columns[1].iter().any(|own| matches!(own.column, Column::Rough(_))) {
        return Ok(None);
    }
    let ones = narrowed(&vec![1.0; weights.len()], 1.0);
    let factors =
        columns.map(|own| own.iter().map(|own| Factor::of(own, &ones)).collect::<Option<Vec<_>>>());
    let [Some(few), Some(many)] = factors else { return Ok(None) };
    let size = largest(weights).max(1e-300);
    let weights = narrowed(weights, size.recip());
    let n_blocks = weights.len().div_ceil(LINES_AT_ONCE);
    let n_spans = LEAST_TASKS.div_ceil(many.len().div_ceil(COLUMNS_AT_ONCE));
    let span = weights.len().div_ceil(n_blocks) * n_blocks.div_ceil(n_spans);
    let across =
        |columns: Range<usize>| pieces(weights.len(), span).map(move |own| (columns.clone(), own));
    let tiles = Vec::from_iter(pieces(many.len(), COLUMNS_AT_ONCE).flat_map(across));
    let parts = runtime::map(&tiles, |(columns, lines)| {
        let ends = Vec::from_iter(ends.iter().map(|end| end.saturating_sub(columns.start)));
        tile([&few, &many[columns.clone()]], &ends, lines.clone(), [&weights, &ones])
    })?;
    let (mut out, units) =
        (Mat::zeros(few.len(), many.len()), few.iter().map(|own| size * own.size));
    for ((columns, _), sums) in tiles.into_iter().zip(parts) {
        let count = few.len().next_multiple_of(RIGHTS_AT_ONCE);
        for (place, column) in (1..).zip(columns) {
            let (Factor { share, centre, .. }, own) =
                (many[column], &sums[place / LEFTS_AT_ONCE * count..]);
            let rows = out.col_as_slice_mut(column).iter_mut().zip(units.clone());
            for ((out, unit), (own, totals)) in rows.zip(own.iter().zip(&sums)) {
                *out += unit * (share * own[place % LEFTS_AT_ONCE] - centre * totals[0]);
            }
        }
    }
    Ok(Some(out))
}

/// For each group of the ones and then `many`, its products with each of `few`, weighed.
fn tile(
    [few, many]: [&[Factor]; 2],
    ends: &[usize],
    span: Range<usize>,
    [weights, ones]: [&[Wide]; 2],
) -> Result<Vec<[f64; LEFTS_AT_ONCE]>> {
    let lefts = Vec::from_iter([ones].into_iter().chain(many.iter().map(|own| own.values)));
    let count = few.len().next_multiple_of(RIGHTS_AT_ONCE);
    let height = span.len().div_ceil(span.len().div_ceil(LINES_AT_ONCE));
    let mut sums = vec![[0.0; LEFTS_AT_ONCE]; lefts.len().div_ceil(LEFTS_AT_ONCE) * count];
    let mut rights = vec![Wide::default(); count * height];
    for block in pieces(span.len(), height) {
        runtime::checkpoint()?;
        let lines = span.start + block.start..span.start + block.end;
        few.iter()
            .zip(rights.chunks_mut(height))
            .for_each(|(own, out)| own.weigh(lines.clone(), weights, out));
        for (group, sums) in sums.chunks_mut(count).enumerate() {
            let first = group * LEFTS_AT_ONCE;
            let some = std::array::from_fn(|k| &lefts[(first + k).min(many.len())][lines.clone()]);
            let wanted = ends.partition_point(|&end| end < first) / RIGHTS_AT_ONCE;
            for start in (wanted * RIGHTS_AT_ONCE..count).step_by(RIGHTS_AT_ONCE) {
                let own = std::array::from_fn(|k| &rights[(start + k) * height..][..lines.len()]);
                add_cross_of::<f32, RIGHTS_AT_ONCE>(some, own, &mut sums[start..]);
            }
        }
    }
    Ok(sums)
}

//! Approximate leave-one-out along a path (Rad and Maleki, 2020).
//!
//! Let H be the Hessian of the objective in the free coefficients, and let a row have the terms z,
//! the residual r and the curvature d. Without that row, one Newton step takes `r g` from its
//! linear predictor, where `g = q / (1 - d q)` and `q = z' inv(H) z`.
//!
//! H is factored only at *anchors*. From each, the factor follows the terms that come and go, with
//! the anchor's curvatures and ridge, as far as the next anchor. There the stale g and the exact
//! one are both known, and each point between takes a power of their ratio: its share of the drift.
//! So the error is of second order in the drift, and 0 for the lasso with least squares.

mod root;
mod slots;

use std::ops::Range;
use std::sync::Arc;

use faer::{Mat, MatRef};
use root::InverseRoot;
use slots::{Panel, Slots, Tile};

use crate::block::{Block, Columns};
use crate::design::Centred;
use crate::error::ensure;
use crate::linalg::vector::{add_scaled, sum, update};
use crate::loss::{Link, Objective};
use crate::runtime::{memory, pieces};
use crate::{Result, runtime};

const ROWS_AT_ONCE: usize = 256;
/// The drift of the curvatures is measured on so many tiles of rows, spread evenly.
const SAMPLED_TILES: usize = 8;
/// A path ends on an anchor, unless its drift since the last is below this share of the most.
const NEGLIGIBLE: f64 = 0.02;
const LEAST_LEVERAGE: f64 = 0.01;

/// A path over *slots*: the intercept, and then some centred terms in the order of their entry.
pub struct Path<'a> {
    pub terms: &'a [usize],
    pub centres: &'a [f64],
    pub alphas: &'a [f64],
    /// For each alpha, a row over the slots.
    pub coefs: &'a [f64],
    /// Likewise: whether the coefficient would move with the data.
    pub is_free: &'a [bool],
    /// The penalty's second derivative in each slot, over alpha.
    pub ridges: &'a [f64],
    /// For least squares, those of the terms.
    pub covariances: Option<MatRef<'a, f64>>,
    /// The relative change in the Hessian that calls for a new anchor, at a mean leverage of 1.
    pub most_drift: f64,
    /// While `1 - d q` is below this, a row keeps its prediction from the alpha before.
    pub least_slack: f64,
}

/// At each alpha.
pub struct Estimate {
    /// The mean deviance of the rows when each is left out.
    pub losses: Vec<f64>,
    /// The sum of their leverages.
    pub dof: Vec<f64>,
}

/// The points from an anchor up to and including the next, or to the end of the path.
struct Stretch {
    anchor: usize,
    /// The vectors of the changes to `inv(H)`, and their signs.
    changes: Vec<Panel>,
    signs: Vec<f64>,
    points: Vec<Point>,
}

struct Point {
    /// How many of the stretch's changes lead here.
    n_changes: usize,
    drift: f64,
    dof: f64,
}

pub fn leave_one_out(block: &Block, path: &Path) -> Result<Estimate> {
    let (size, count) = (1 + path.terms.len(), path.alphas.len());
    let is_sound = [path.coefs.len(), path.is_free.len()] == [size * count; 2]
        && [1 + path.centres.len(), path.ridges.len()] == [size; 2]
        && path.covariances.is_none_or(|own| own.shape() == (size - 1, size - 1));
    ensure(is_sound && count > 0, "the parts of a path differ in shape")?;
    let is_plain = block.loss.is_row_wise() && block.loss.n_outputs() == 1 && block.n_levels == 0;
    ensure(is_plain, "each row needs a loss of its own, in one linear predictor")?;
    let walk = Walk::new(block, path);
    let stretches = walk.stretches()?;
    let tiles = pieces(block.n_rows(), ROWS_AT_ONCE);
    let (mut losses, scale) = (vec![0.0; count], 2.0 / sum(block.weights));
    for own in runtime::map(tiles, |rows| Ok(walk.on(rows).losses(&stretches, path.least_slack)))? {
        add_scaled(&mut losses, scale, &own);
    }
    let mut dof = Vec::new();
    for (index, stretch) in stretches.iter().enumerate() {
        let (next, last) = (stretches.get(index + 1), stretch.points.len() - 1);
        let miss = next.map_or(0.0, |next| next.points[0].dof - stretch.points[last].dof);
        let shares = stretch.shares(next.is_some());
        dof.extend(stretch.points.iter().zip(shares).map(|(own, share)| own.dof + share * miss));
    }
    Ok(Estimate { losses, dof })
}

impl Stretch {
    /// The share of the drift at each point that no later stretch has.
    fn shares(&self, has_next: bool) -> impl Iterator<Item = f64> {
        let whole = self.points[self.points.len() - 1].drift.max(f64::MIN_POSITIVE);
        self.points[..self.points.len() - usize::from(has_next)]
            .iter()
            .map(move |p| p.drift / whole)
    }
}

struct Walk<'a> {
    block: &'a Block<'a>,
    path: &'a Path<'a>,
    slots: Slots<'a>,
    /// How many slots have entered by each point.
    heights: Vec<usize>,
    coefs: Vec<Panel>,
    /// The rows that have weight.
    n_weighted: f64,
}

impl<'a> Walk<'a> {
    fn new(block: &'a Block<'a>, path: &'a Path<'a>) -> Self {
        let (mut heights, mut coefs, mut height) = (Vec::new(), Vec::new(), 1);
        for own in path.coefs.chunks(path.ridges.len()) {
            height += own[height..].iter().rposition(|&coef| coef != 0.0).map_or(0, |k| k + 1);
            heights.push(height);
            coefs.push(&own[..height]);
        }
        let slots = Slots::new(block.design, path.terms, path.centres);
        let n_weighted = block.weights.iter().filter(|&&weight| weight > 0.0).count() as f64;
        Self { block, path, heights, coefs: slots.panels(&coefs), slots, n_weighted }
    }

    fn on(&self, rows: Range<usize>) -> Rows {
        let (block, tile) = (self.block, self.slots.tile(rows.clone()));
        let mut predictors = Vec::with_capacity(rows.len() * self.heights.len());
        tile.products(&self.coefs, |own| predictors.extend_from_slice(own));
        if let Some(offset) = block.offset.map(|own| &own[rows.clone()]) {
            predictors.chunks_mut(rows.len()).for_each(|own| add_scaled(own, 1.0, offset));
        }
        let objective = block.loss.given(&block.y[rows.clone()]);
        Rows { tile, objective, weights: block.weights[rows].to_vec().into(), predictors }
    }

    /// The running sum along the path of each step's relative change in the rows' curvatures.
    fn curvature_drifts(&self) -> Result<Vec<f64>> {
        let (count, n_rows) = (self.path.alphas.len(), self.block.n_rows());
        if self.block.loss.is_quadratic() {
            return Ok(vec![0.0; count]);
        }
        let has_weight = |rows: &Range<usize>| sum(&self.block.weights[rows.clone()]) > 0.0;
        let tiles = Vec::from_iter(pieces(n_rows, ROWS_AT_ONCE).filter(has_weight));
        let sample = tiles.iter().step_by(tiles.len().div_ceil(SAMPLED_TILES).max(1));
        let by_tile = runtime::map(sample, |rows| {
            let rows = self.on(rows.clone());
            let each = Vec::from_iter((0..count).map(|point| rows.curvatures(point)));
            let step = |pair: &[Arc<Vec<f64>>]| {
                let change = pair[0].iter().zip(&*pair[1]).map(|(a, b)| (a - b).abs()).sum();
                (change, 0.5 * (sum(&pair[0]) + sum(&pair[1])))
            };
            Ok(Vec::<(f64, f64)>::from_iter(each.windows(2).map(step)))
        })?;
        let mut drifts = vec![0.0];
        for step in 0..count - 1 {
            let (change, size) = (by_tile.iter().map(|own| own[step]))
                .fold((0.0, f64::MIN_POSITIVE), |sums, own| (sums.0 + own.0, sums.1 + own.1));
            drifts.push(drifts[step] + change / size);
        }
        Ok(drifts)
    }

    /// That of the weighted sum of the losses at a point, in the first `size` slots.
    fn hessian(&self, point: usize, size: usize) -> Result<Mat<f64>> {
        let Self { block, path, .. } = *self;
        if let Some(covariances) = path.covariances {
            let total = sum(block.weights);
            return Ok(Mat::from_fn(size, size, |i, j| match (i, j) {
                (0, 0) => total,
                (0, _) | (_, 0) => 0.0,
                _ => total * covariances[(i - 1, j - 1)],
            }));
        }
        block.design.require_columns(&path.terms[..size - 1])?;
        let mut columns = Columns::new(block.design, 1);
        columns.push(block.design.n_terms(), |_| unreachable!("the intercept has no term"));
        for (&term, &centre) in path.terms[..size - 1].iter().zip(path.centres) {
            columns.push(term, |column| Centred { column, centre });
        }
        let mut predictor = vec![0.0; block.n_rows()];
        columns.combine(&path.coefs[point * path.ridges.len()..][..size], &mut predictor)?;
        block.add_offset(&mut predictor);
        let curvature =
            block.objective().curvature(&block.weights.to_vec().into(), &predictor, 0.0);
        let mut hessian = Mat::zeros(size, size);
        for new in pieces(size, columns.rows_at_once(false)) {
            let rows = columns.hessian(new.clone(), &curvature, None)?;
            for (i, j) in new.clone().flat_map(|i| (0..=i).map(move |j| (i, j))) {
                let entry = rows[(i - new.start, j)];
                (hessian[(i, j)], hessian[(j, i)]) = (entry, entry);
            }
        }
        Ok(hessian)
    }

    fn stretches(&self) -> Result<Vec<Stretch>> {
        let (drifts, mut stretches) = (self.curvature_drifts()?, vec![]);
        let mut anchor = 0;
        loop {
            let stretch = self.stretch(anchor, &drifts)?;
            let (count, last) = (stretch.points.len(), &stretch.points[stretch.points.len() - 1]);
            let has_drifted = last.drift > NEGLIGIBLE * self.most_drift(last.dof);
            stretches.push(stretch);
            anchor += count - 1;
            if anchor + 1 == drifts.len() && !has_drifted {
                return Ok(stretches);
            }
        }
    }

    /// The loss errs by about the mean leverage times the square of the drift.
    fn most_drift(&self, dof: f64) -> f64 {
        self.path.most_drift / (dof / self.n_weighted).clamp(LEAST_LEVERAGE, 1.0).sqrt()
    }

    fn stretch(&self, anchor: usize, curvature_drifts: &[f64]) -> Result<Stretch> {
        let Path { alphas, is_free, ridges, .. } = *self.path;
        let is_free = |point: usize| &is_free[point * ridges.len()..][..self.heights[point]];
        let drift_at = |point: usize| curvature_drifts[point] - curvature_drifts[anchor];
        let is_too_far = |&point: &usize| {
            let n_free = is_free(point).iter().filter(|&&own| own).count();
            drift_at(point) > self.most_drift(n_free as f64)
        };
        let end = (anchor..alphas.len()).find(is_too_far).unwrap_or(alphas.len() - 1);
        let size = self.heights[end];
        memory::require(32 * size * size, "The leverages of the selected terms")?;
        let hessian = self.hessian(anchor, size)?;
        let strength = alphas[anchor] * sum(self.block.weights);
        let own = ridges[..size].iter().map(|ridge| strength * ridge).collect();
        let (mut root, mut points) = (InverseRoot::new(hessian.as_ref(), own), Vec::new());
        for point in anchor..=end {
            root.move_to(is_free(point))?;
            // The ridge falls with alpha. This is exact if it has one share of every direction.
            let (n_plain, n_ridged) = root.n_members();
            let share = (root.shrinkage / n_ridged.max(1.0)).max(0.0);
            let ratio = (alphas[point] / alphas[anchor]).min(1.0);
            let left = 1.0 - share * (1.0 - ratio);
            let dof = n_plain + n_ridged * (1.0 - share) / left;
            let drift = drift_at(point) - left.ln();
            points.push(Point { n_changes: root.changes.len(), drift, dof });
            // The shares differ, but their standard deviation is below the root of their mean.
            if drift_at(point) - 0.5 * share.sqrt() * ratio.ln() > self.most_drift(dof) {
                break;
            }
        }
        let vectors = Vec::from_iter(root.changes.iter().map(|own| &own.vector[..]));
        let signs = root.changes.iter().map(|own| own.sign).collect();
        Ok(Stretch { anchor, changes: self.slots.panels(&vectors), signs, points })
    }
}

/// Some consecutive rows. A vector over points and rows holds one point after another.
struct Rows {
    tile: Tile,
    objective: Box<dyn Objective>,
    weights: Arc<Vec<f64>>,
    predictors: Vec<f64>,
}

impl Rows {
    fn predictor(&self, point: usize) -> &[f64] {
        &self.predictors[point * self.weights.len()..][..self.weights.len()]
    }

    fn curvatures(&self, point: usize) -> Arc<Vec<f64>> {
        let curvature = self.objective.curvature(&self.weights, self.predictor(point), 0.0);
        curvature.diagonal(0).expect("the loss is row-wise")
    }

    /// g at each point of a stretch, under its anchor's curvatures; NaN for too little slack.
    fn sensitivities(&self, stretch: &Stretch, least_slack: f64) -> Vec<f64> {
        let n_rows = self.weights.len();
        let (mut sums, mut all) =
            (vec![0.0; n_rows], Vec::with_capacity(n_rows * stretch.points.len()));
        let (mut points, mut done) = (stretch.points.iter().peekable(), 0);
        let mut close = |done: usize, sums: &[f64]| {
            while points.next_if(|point| point.n_changes == done).is_some() {
                all.extend_from_slice(sums);
            }
        };
        close(0, &sums);
        self.tile.products(&stretch.changes, |product| {
            let sign = stretch.signs[done];
            update(&mut sums, [product], move |sum, [own]| sum + sign * own * own);
            done += 1;
            close(done, &sums);
        });
        let curvatures = self.curvatures(stretch.anchor);
        for own in all.chunks_mut(n_rows) {
            update(own, [&curvatures], move |q, [d]| {
                if 1.0 - d * q > least_slack { q / (1.0 - d * q) } else { f64::NAN }
            });
        }
        all
    }

    /// The weighted sum of the left-out losses at each point.
    fn losses(&self, stretches: &[Stretch], least_slack: f64) -> Vec<f64> {
        let (n_rows, mut losses) = (self.weights.len(), Vec::new());
        let mut each = stretches.iter().map(|own| self.sensitivities(own, least_slack)).peekable();
        let (mut left_out, mut residual) = (self.predictor(0).to_vec(), vec![0.0; n_rows]);
        let mut correction = vec![1.0; n_rows];
        for stretch in stretches {
            let (stale, next) = (each.next().expect("each stretch has its own"), each.peek());
            let log_ratio = |(exact, stale): (&f64, &f64)| {
                Some((exact / stale).ln()).filter(|own| own.is_finite()).unwrap_or(0.0)
            };
            let logs: Option<Vec<f64>> = next.map(|next| {
                next.iter().zip(&stale[stale.len() - n_rows..]).map(log_ratio).collect()
            });
            correction.fill(1.0);
            for (share, stale) in stretch.shares(logs.is_some()).zip(stale.chunks(n_rows)) {
                if let Some(logs) = &logs {
                    update(&mut correction, [logs], move |_, [own]| share * own);
                    Link::Log.invert(&mut correction);
                }
                let predictor = self.predictor(losses.len());
                self.objective.evaluate(&self.weights, predictor, &mut residual);
                let parts = [predictor, &residual, stale, &correction];
                update(&mut left_out, parts, |before, [predictor, r, g, correction]| {
                    if g.is_nan() { before } else { predictor - r * g * correction }
                });
                losses.push(self.objective.evaluate(&self.weights, &left_out, &mut residual));
            }
        }
        losses
    }
}

//! Where samples come from: the rows of a design, moments, or both.

use std::borrow::Cow;

use faer::MatRef;

use crate::Result;
use crate::design::Design;
use crate::error::ensure;
use crate::sample::{
    Centring, Family, MomentSample, Moments, Response, RowSample, Sample, Scales, Weighting,
};
use crate::solver::Batch;

/// The most that the folds' moments may take.
const MOMENTS_BYTES: usize = 1 << 29;
/// More folds than this, as in leave-one-out, share cells. A fold then trains on the other cells
/// and on the moments of the rest of its own, so that nothing is subtracted.
const MOST_CELLS: usize = 24;

/// Rows are sorted and distinct in `test`. They may repeat in `train`, which defaults to the rest.
#[derive(Clone, Copy)]
pub struct Split<'a> {
    pub test: &'a [u32],
    pub train: Option<&'a [u32]>,
}

pub struct Data<'a> {
    pub design: &'a Design<'a>,
    pub response: Response<'a>,
    pub weights: &'a [f64],
    pub centring: Centring<'a>,
    /// See [`Weighting::metric`].
    pub metric: Option<MatRef<'a, f64>>,
    pub splits: Vec<Split<'a>>,
    /// The terms that are held near their training range on held-out rows, and by what share of
    /// its width they may pass it.
    pub held: Option<(&'a [bool], f64)>,
}

/// Sample `k` trains fold `k`; the last sample is all rows.
pub struct Source<'a> {
    pub(super) data: Option<Data<'a>>,
    /// The moments of the held-out rows of each fold or run of folds; or of all rows, with no folds.
    pub(super) cells: Vec<Moments>,
    pub(super) intercept: bool,
    pub(super) n_rows: usize,
}

impl<'a> Data<'a> {
    /// The weights of a sample.
    pub(super) fn training_weights(&self, sample: usize) -> Cow<'a, [f64]> {
        let Some(split) = self.splits.get(sample) else { return self.weights.into() };
        let mut weights = self.weights.to_vec();
        match split.train {
            None => split.test.iter().for_each(|&row| weights[row as usize] = 0.0),
            Some(train) => {
                weights.fill(0.0);
                train.iter().for_each(|&row| weights[row as usize] += self.weights[row as usize]);
            }
        }
        weights.into()
    }

    fn validate(&self) -> Result<()> {
        let n_rows = self.design.n_rows();
        let levels =
            if let Centring::Levels(levels) = self.centring { levels.len() } else { n_rows };
        let offsets = self.response.offset.map_or(n_rows, <[f64]>::len);
        let metric = self.metric.map_or([n_rows; 2], |metric| [metric.nrows(), metric.ncols()]);
        let lengths =
            [self.response.y.len(), self.weights.len(), levels, offsets, metric[0], metric[1]];
        ensure(n_rows > 0 && lengths == [n_rows; 6], "each vector needs one value for each row")?;
        let held = self.held.is_none_or(|held| held.0.len() == self.design.n_terms());
        ensure(held, "each term needs a flag that says whether it is held")?;
        let is_valid = |split: &Split| {
            let mut rows = split.test.iter().chain(split.train.unwrap_or_default());
            split.test.is_sorted_by(|a, b| a < b) && rows.all(|&row| (row as usize) < n_rows)
        };
        ensure(self.splits.iter().all(is_valid), "a split lists rows that do not exist")
    }

    fn folds_per_cell(&self) -> usize {
        self.splits.len().div_ceil(MOST_CELLS).max(1)
    }

    /// The moments of the held-out rows of each list of folds.
    fn moments<'s>(&self, cells: impl Iterator<Item = Vec<Split<'s>>>) -> Result<Vec<Moments>> {
        let sorted_rows = |splits: Vec<Split>| {
            let mut rows: Vec<u32> = splits.iter().flat_map(|split| split.test).copied().collect();
            rows.sort_unstable();
            rows
        };
        let rows: Vec<Vec<u32>> = cells.map(sorted_rows).collect();
        let terms: Vec<usize> = (0..self.design.n_terms()).collect();
        let cells: Vec<&[u32]> = rows.iter().map(Vec::as_slice).collect();
        Moments::of_cells(self.design, &terms, &[self.response.y], self.weights, &cells)
    }

    /// Whether one pass for the moments of all terms is cheaper than working from the rows.
    fn prefers_moments(&self) -> bool {
        let (n_rows, n_terms, n_folds) =
            (self.design.n_rows(), self.design.n_terms(), self.splits.len());
        let is_plain = self.response.family == Family::LeastSquares
            && self.metric.is_none()
            && !matches!(self.centring, Centring::Levels(_));
        let bytes = 8.0 * n_folds.clamp(8, MOST_CELLS) as f64 * (n_terms as f64).powi(2);
        if !is_plain || n_terms > n_rows || n_folds == 1 || bytes > MOMENTS_BYTES as f64 {
            return false;
        }
        let mut times_held = vec![0_u32; n_rows];
        self.splits
            .iter()
            .flat_map(|split| split.test)
            .for_each(|&row| times_held[row as usize] += 1);
        let is_partition = self.splits.iter().all(|split| split.train.is_none())
            && (n_folds == 0 || times_held.iter().all(|&times| times == 1));
        let (dense, sparse_work) = self.design.dense_terms_and_sparse_work();
        let per_row =
            (250 * n_folds).max(600) * dense + 5000 * (n_folds + 1) * sparse_work / n_rows;
        is_partition && n_terms * n_terms <= per_row
    }
}

impl<'a> Source<'a> {
    pub fn of_rows(data: Data<'a>) -> Result<Self> {
        data.validate()?;
        let mut cells = Vec::new();
        if data.prefers_moments() {
            let all: Vec<u32> = (0..data.design.n_rows() as u32).collect();
            let whole = [Split { test: &all, train: None }];
            let splits = if data.splits.is_empty() { &whole } else { &data.splits[..] };
            cells = data.moments(splits.chunks(data.folds_per_cell()).map(<[Split]>::to_vec))?;
        }
        let n_rows = data.weights.iter().filter(|&&weight| weight > 0.0).count();
        Ok(Self {
            cells,
            intercept: !matches!(data.centring, Centring::None),
            n_rows,
            data: Some(data),
        })
    }

    /// Two or more `cells` are folds. Their last column is the response.
    pub fn of_moments(cells: Vec<Moments>, intercept: bool, n_rows: usize) -> Result<Self> {
        let size = cells.first().map_or(0, Moments::size);
        let is_square = |cell: &Moments| cell.size() == size && cell.products.len() == size * size;
        ensure(size > 0 && cells.iter().all(is_square), "the moments differ in size")?;
        Ok(Self { data: None, cells, intercept, n_rows })
    }

    pub fn n_terms(&self) -> usize {
        self.data.as_ref().map_or_else(|| self.cells[0].size() - 1, |data| data.design.n_terms())
    }

    pub(super) fn n_folds(&self) -> usize {
        match &self.data {
            Some(data) => data.splits.len(),
            None => {
                if self.cells.len() > 1 {
                    self.cells.len()
                } else {
                    0
                }
            }
        }
    }

    /// How many samples gain from being in one batch.
    pub(super) fn batch_size(&self) -> usize {
        let shares_scans = |data: &Data| self.cells.is_empty() && data.design.scan_is_traffic();
        if self.data.as_ref().is_some_and(shares_scans) { Batch::CAPACITY } else { 1 }
    }

    fn of_cells(&self, sample: usize) -> Result<MomentSample<'_>> {
        let mut parts: Vec<Cow<Moments>> = self.cells.iter().map(Cow::Borrowed).collect();
        if sample < self.n_folds() {
            let per_cell = self.data.as_ref().map_or(1, Data::folds_per_cell);
            parts.remove(sample / per_cell);
            if let Some(data) = self.data.as_ref().filter(|_| per_cell > 1) {
                let mut others = data
                    .splits
                    .chunks(per_cell)
                    .nth(sample / per_cell)
                    .unwrap_or_default()
                    .to_vec();
                others.remove(sample % per_cell);
                parts.extend(data.moments([others].into_iter())?.into_iter().map(Cow::Owned));
            }
        }
        MomentSample::new(parts, self.intercept)
    }

    pub(super) fn samples(&self, samples: std::ops::Range<usize>) -> Result<Vec<Sample<'_>>> {
        let Some(data) = self.data.as_ref().filter(|_| self.cells.is_empty()) else {
            return samples.map(|sample| self.of_cells(sample).map(Sample::Moments)).collect();
        };
        let weighting = |sample| {
            let mut weighting =
                Weighting::new(data.training_weights(sample).into_owned(), data.centring);
            weighting.metric = data.metric;
            weighting
        };
        let weightings: Vec<Weighting> = samples.map(weighting).collect();
        ensure(weightings.iter().all(|w| w.total > 0.0), "a training set has no weight")?;
        let scales = Scales::of(data.design, &weightings.iter().collect::<Vec<_>>())?;
        let of_rows = |(weighting, scales)| {
            Sample::Rows(Box::new(RowSample::new(data.design, data.response, weighting, scales)))
        };
        Ok(weightings.into_iter().zip(scales).map(of_rows).collect())
    }
}

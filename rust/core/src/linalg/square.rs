//! A Gram matrix with both its triangles, for products with several vectors at once.

use std::ops::Range;

use faer::Mat;

use super::Gram;
use super::panel::{HEIGHT, SOLVED_AT_ONCE, Strip, subtract_combinations};
use super::vectorised;
use crate::Result;
use crate::runtime::memory::require;

/// In panels, each stored column by column.
#[derive(Default)]
pub struct Square {
    panels: Vec<Vec<Strip>>,
    size: usize,
}

/// Whole panels of the rows of a matrix.
pub struct Window {
    panels: Range<usize>,
    /// Column by column.
    strips: Vec<Strip>,
}

impl Window {
    pub fn holds(&self, rows: &Range<usize>) -> bool {
        rows.start >= self.panels.start * HEIGHT && rows.end <= self.panels.end * HEIGHT
    }

    pub fn get(&self, row: usize, column: usize) -> f64 {
        self.strips[column * self.panels.len() + row / HEIGHT - self.panels.start].values()
            [row % HEIGHT]
    }
}

impl Square {
    /// Copies what `gram` has gained.
    pub fn follow(&mut self, gram: &Gram) -> Result<()> {
        let (old, size) = (self.size, gram.size());
        require(16 * (size * size - old * old), "The working set's Gram matrix")?;
        self.panels.resize(size.div_ceil(HEIGHT), Vec::new());
        self.panels.iter_mut().for_each(|panel| panel.resize(size, Strip::default()));
        for new in old..size {
            let mut values = vec![0.0; size];
            gram.subtract_column(&mut values, -1.0, new);
            for (panel, values) in self.panels.iter_mut().zip(values.chunks(HEIGHT)) {
                panel[new] = Strip::load(values);
            }
            let row = self.panels[new / HEIGHT][..old].iter_mut().zip(values);
            row.for_each(|(strip, value)| strip.values_mut()[new % HEIGHT] = value);
        }
        self.size = size;
        Ok(())
    }

    /// `start - G @ vectors`, on at least these rows.
    pub fn remainder(&self, rows: Range<usize>, start: &Mat<f64>, vectors: &Mat<f64>) -> Window {
        let (panels, count) = (rows.start / HEIGHT..rows.end.div_ceil(HEIGHT), vectors.ncols());
        let mut strips = vec![Strip::default(); panels.len() * count];
        for (place, panel) in panels.clone().enumerate() {
            for some in crate::runtime::pieces(count, SOLVED_AT_ONCE) {
                let column = |k: usize| (some.start + k).min(count - 1);
                let mut sums = std::array::from_fn(|k| {
                    Strip::load(&start.col_as_slice(column(k))[panel * HEIGHT..])
                });
                let own = std::array::from_fn(|k| vectors.col_as_slice(column(k)));
                subtract_combinations(&mut sums, &self.panels[panel], own, some.len());
                some.zip(sums)
                    .for_each(|(column, sum)| strips[column * panels.len() + place] = sum);
            }
        }
        Window { panels, strips }
    }

    /// Keeps a [`Self::remainder`] true when entries of its vectors change by so much.
    pub fn update(
        &self,
        window: &mut Window,
        changes: impl Iterator<Item = ((usize, usize), f64)>,
    ) {
        let panels = &self.panels[window.panels.clone()];
        vectorised(
            #[inline(always)]
            || {
                for ((row, column), change) in changes {
                    for (strip, panel) in
                        window.strips[column * panels.len()..].iter_mut().zip(panels)
                    {
                        strip.add_scaled(-change, &panel[row]);
                    }
                }
            },
        );
    }
}

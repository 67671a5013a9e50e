//! A symmetric matrix that grows with the working set. Only the lower triangle and whole diagonal
//! blocks are stored, which halves both the memory and the traffic.

use faer::MatRef;

use super::panel::{HEIGHT, Strip, Triangle, combine, multiply_both_ways, subtract_dots};
use super::vectorised;
use crate::Result;

#[derive(Clone, Default)]
pub struct Gram(Triangle);

impl Gram {
    pub fn size(&self) -> usize {
        self.0.size
    }

    #[inline(always)]
    pub fn get(&self, row: usize, column: usize) -> f64 {
        self.0.get(row.max(column), row.min(column))
    }

    /// Appends `rows`, which run over the old columns and then the new ones.
    pub fn append(&mut self, rows: MatRef<f64>) -> Result<()> {
        let old = self.size();
        self.0.grow(old + rows.nrows())?;
        for column in 0..self.size() {
            for row in old.max(column)..self.size() {
                let value = rows[(row - old, column)];
                self.0.set(row, column, value);
                if row / HEIGHT == column / HEIGHT {
                    self.0.set(column, row, value);
                }
            }
        }
        Ok(())
    }

    pub fn add_to_diagonal(&mut self, amount: f64) {
        (0..self.size()).for_each(|slot| self.0.set(slot, slot, self.get(slot, slot) + amount));
    }

    /// `G @ vector`
    pub fn multiply(&self, vector: &[f64]) -> Vec<f64> {
        let mut out = vec![0.0; vector.len()];
        for (index, panel) in self.0.panels.iter().enumerate() {
            let (start, local) = (index * HEIGHT, Strip::load(&vector[index * HEIGHT..]));
            let mut sum = multiply_both_ways(panel, vector, local, &mut out[..start]);
            sum.add_scaled(1.0, &combine(&panel[start..], &vector[start..]));
            sum.store(&mut out[start..]);
        }
        out
    }

    /// `out -= scale * G[:, column]`
    pub fn subtract_column(&self, out: &mut [f64], scale: f64, column: usize) {
        let (home, start) = (column / HEIGHT, column / HEIGHT * HEIGHT);
        for (out, strip) in out[..start].iter_mut().zip(&self.0.panels[home]) {
            *out -= scale * strip.values()[column % HEIGHT];
        }
        for (out, panel) in out[start..].chunks_mut(HEIGHT).zip(&self.0.panels[home..]) {
            for (out, value) in out.iter_mut().zip(panel[column].values()) {
                *out -= scale * value;
            }
        }
    }

    /// One pass of covariance updates. `step(slot, gradient, diagonal)` gives the change in each
    /// coefficient in turn, and `gradient` follows: `gradient -= G[:, slot] * change`.
    pub fn sweep(&self, gradient: &mut [f64], mut step: impl FnMut(usize, f64, f64) -> f64) {
        let mut changes = Vec::with_capacity(self.size());
        for panel in &self.0.panels {
            let start = changes.len();
            let mut local = Strip::load(&gradient[start..]);
            local.add_scaled(-1.0, &combine(panel, &changes));
            vectorised(
                #[inline(always)]
                || {
                    for (k, strip) in panel[start..].iter().take(self.size() - start).enumerate() {
                        let change = step(start + k, local.values()[k], strip.values()[k]);
                        if change != 0.0 {
                            local.add_scaled(-change, strip);
                        }
                        changes.push(change);
                    }
                },
            );
            local.store(&mut gradient[start..]);
            subtract_dots(&mut gradient[..start], panel, &Strip::load(&changes[start..]));
        }
    }
}

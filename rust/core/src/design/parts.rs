//! The sizes of the parts of a prediction.

use std::ops::Range;

use super::{Design, Term};
use crate::linalg::vector::update;
use crate::{Result, runtime};

const ROWS_AT_ONCE: usize = 32;

impl Design<'_> {
    /// For each range of terms, the weighted mean of `|terms @ coefs + constant|` on sorted `rows`.
    /// One sparse term is measured on all rows, since a sample might miss its nonzeros.
    pub fn mean_sizes(
        &self,
        (rows, weights): (&[u32], &[f64]),
        coefs: &[f64],
        parts: &[(Range<usize>, f64)],
    ) -> Result<Vec<f64>> {
        let sampled: Vec<f64> = rows.iter().map(|&row| weights[row as usize]).collect();
        let (total, sampled_total) = (weights.iter().sum::<f64>(), sampled.iter().sum::<f64>());
        let is_in_rows =
            |terms: &Range<usize>| terms.len() == 1 && self.place_in_rows(terms.start).is_some();
        let (by_row, others): (Vec<usize>, Vec<usize>) =
            (0..parts.len()).partition(|&k| is_in_rows(&parts[k].0));
        let mut sizes = vec![0.0; parts.len()];
        let terms: Vec<usize> = by_row.iter().map(|&k| parts[k].0.start).collect();
        let lines: Vec<_> = by_row.iter().map(|&k| (coefs[parts[k].0.start], parts[k].1)).collect();
        for (&part, sum) in
            by_row.iter().zip(self.sizes_by_row((rows, &sampled), &terms, &lines)?)
        {
            sizes[part] = sum / sampled_total;
        }
        if 4 * rows.len() >= self.n_rows() {
            let terms = others.iter().flat_map(|&k| parts[k].0.clone());
            self.require_columns(&Vec::from_iter(terms.filter(|&term| !self.is_sparse(term))))?;
        }
        let of_part = |(terms, constant): &(Range<usize>, f64), values: &mut Vec<f64>| {
            if terms.len() == 1 && self.is_sparse(terms.start) {
                let beyond = |z: f64| (coefs[terms.start] * z + constant).abs() - constant.abs();
                let nonzeros = self.nonzeros(terms.start);
                let sum: f64 = nonzeros.iter().map(|(row, z)| weights[row] * beyond(z)).sum();
                return Ok(constant.abs() + sum / total);
            }
            values.clear();
            values.resize(rows.len(), *constant);
            let own: Vec<Term> = terms.clone().map(Term::plain).collect();
            self.predict(rows, (&own, &coefs[terms.clone()]), &[], values)?;
            let sum: f64 = values.iter().zip(&sampled).map(|(z, weight)| weight * z.abs()).sum();
            Ok(sum / sampled_total)
        };
        let rest = runtime::map(others.chunks(runtime::task_size(4 * rows.len())), |chosen| {
            let mut values = Vec::new();
            chosen.iter().map(|&k| of_part(&parts[k], &mut values)).collect::<Result<Vec<_>>>()
        })?;
        others.iter().zip(rest.concat()).for_each(|(&part, size)| sizes[part] = size);
        Ok(sizes)
    }

    /// The weighted sums of `|slope * term + constant|`, for terms that are stored row by row.
    fn sizes_by_row(
        &self,
        (rows, weights): (&[u32], &[f64]),
        terms: &[usize],
        lines: &[(f64, f64)],
    ) -> Result<Vec<f64>> {
        let (reader, size, width) =
            (self.row_reader(terms), runtime::task_size(terms.len()), terms.len());
        let (slopes, constants): (Vec<f64>, Vec<f64>) = lines.iter().copied().unzip();
        let tasks = rows.chunks(size).zip(weights.chunks(size)).filter(|_| width > 0);
        let parts = runtime::map(tasks, |(rows, weights)| {
            let (mut sums, mut values) = (vec![0.0; width], vec![0.0; width * ROWS_AT_ONCE]);
            for (rows, weights) in rows.chunks(ROWS_AT_ONCE).zip(weights.chunks(ROWS_AT_ONCE)) {
                reader.read(rows, &mut values, width);
                for (values, weight) in values.chunks(width).zip(weights) {
                    let known = [values, &slopes, &constants];
                    update(&mut sums, known, |sum, [z, a, b]| sum + weight * (a * z + b).abs());
                }
            }
            Ok(sums)
        })?;
        Ok((0..width).map(|k| parts.iter().map(|sums| sums[k]).sum()).collect())
    }
}

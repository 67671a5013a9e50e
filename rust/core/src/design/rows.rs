//! Reads terms on chosen rows.

use super::atoms::{gallop, widen, with_values};
use super::{Column, Design, Order};

/// Writes a fixed list of terms on any sorted rows, row by row.
pub struct RowReader<'a> {
    design: &'a Design<'a>,
    /// Linear terms in a row-major block: the block, and runs of (position, column, length).
    runs: Vec<(usize, Vec<[usize; 3]>)>,
    /// The position and term of the rest.
    others: Vec<(usize, usize)>,
}

impl RowReader<'_> {
    /// `out[i * stride + k] = Z[rows[i], terms[k]]`
    pub fn read(&self, rows: &[u32], out: &mut [f64], stride: usize) {
        let atoms = &self.design.atoms;
        for (block, runs) in &self.runs {
            let block = atoms.blocks[*block];
            with_values!(block.values, values => {
                for (&row, out) in rows.iter().zip(out.chunks_mut(stride)) {
                    let source = &values[row as usize * block.n_columns..];
                    for &[position, column, length] in runs {
                        if length == 1 {
                            out[position] = widen(source[column]);
                            continue;
                        }
                        let run = out[position..].iter_mut().zip(&source[column..][..length]);
                        run.for_each(|(out, &value)| *out = widen(value));
                    }
                }
            });
        }
        let mut column = vec![0.0; rows.len()];
        for &(position, term) in &self.others {
            if let [atom] = self.design.atoms_of(term)
                && (*atom as usize) < atoms.n_dense()
            {
                let (values, first, step) = atoms.locate(*atom);
                let places = out[position..].iter_mut().step_by(stride).zip(rows);
                with_values!(values, values => places.for_each(|(out, &row)| *out = widen(values[first + row as usize * step])));
                continue;
            }
            self.design.gather(term, rows, &mut column);
            out.chunks_mut(stride).zip(&column).for_each(|(out, &value)| out[position] = value);
        }
    }
}

impl Design<'_> {
    pub fn row_reader(&self, terms: &[usize]) -> RowReader<'_> {
        let mut reader = RowReader { design: self, runs: Vec::new(), others: Vec::new() };
        for (position, &term) in terms.iter().enumerate() {
            let Some((block, column)) = self.place_in_rows(term) else {
                reader.others.push((position, term));
                continue;
            };
            if reader.runs.last().is_none_or(|last| last.0 != block) {
                reader.runs.push((block, Vec::new()));
            }
            let runs = &mut reader.runs.last_mut().expect("one was pushed").1;
            match runs.last_mut() {
                Some([at, from, length])
                    if (*at + *length, *from + *length) == (position, column) =>
                {
                    *length += 1;
                }
                _ => runs.push([position, column, 1]),
            }
        }
        reader
    }

    /// The block and column of a linear term that is stored row by row.
    pub(super) fn place_in_rows(&self, term: usize) -> Option<(usize, usize)> {
        let [atom] = *self.atoms_of(term) else { return None };
        let &(block, column) = self.atoms.places.get(atom as usize)?;
        let layout = self.atoms.blocks[block as usize];
        (layout.order == Order::ByRow && layout.n_columns > 1)
            .then_some((block as usize, column as usize))
    }

    /// `out[:] = Z[rows, term]`, for sorted rows.
    pub(super) fn gather(&self, term: usize, rows: &[u32], out: &mut [f64]) {
        let (Some(&first), Some(&last)) = (rows.first(), rows.last()) else { return };
        let wanted = || rows.iter().map(|&row| row as usize);
        if !self.is_sparse(term) {
            if (last - first) as usize + 1 == rows.len() {
                return self.atoms.product(
                    self.atoms_of(term),
                    first as usize..last as usize + 1,
                    out,
                );
            }
            out.fill(1.0);
            for &atom in self.atoms_of(term) {
                self.atoms.gather(atom, wanted(), out, |product, value| product * value);
            }
        } else if let Column::Sparse { rows: stored, values } = self.column(term) {
            out.fill(0.0);
            let (start, mut at) = (stored.partition_point(|&row| row < first), 0);
            for (&row, &value) in
                stored[start..].iter().zip(&values[start..]).take_while(|e| *e.0 <= last)
            {
                at += gallop(&rows[at..], row);
                if rows[at] == row {
                    out[at] = value;
                }
            }
        }
    }
}

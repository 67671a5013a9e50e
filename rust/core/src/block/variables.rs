//! Linear combinations of the terms and of y, such as predictions and residuals.

use serde::{Deserialize, Serialize};

use super::Block;
use crate::Result;
use crate::design::{Limits, RowReader, Term};
use crate::linalg::vector::add_scaled;

/// The most values that are held at a time.
const BUFFER_SIZE: usize = 1 << 20;

/// `terms @ coefs + constants + effects[levels]`, with a column for each variable.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Variables {
    /// Those of the design, and then any columns of y.
    pub terms: Vec<Term>,
    /// Term by term. `None` makes each term a variable, with no limits.
    pub coefs: Option<Vec<f64>>,
    pub constants: Vec<f64>,
    /// Level by level; empty for none.
    pub effects: Vec<f64>,
    /// See [`crate::design::Design::predict`].
    pub limits: Vec<Limits>,
}

impl Variables {
    pub fn of_terms(terms: impl IntoIterator<Item = usize>) -> Self {
        let terms: Vec<Term> = terms.into_iter().map(Term::plain).collect();
        Self { constants: vec![0.0; terms.len()], terms, ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.constants.len()
    }

    /// A run of the combinations, over the terms that they use, and with no fixed effects.
    pub fn some(&self, chosen: std::ops::Range<usize>) -> Self {
        let (constants, limits) = (self.constants[chosen.clone()].to_vec(), self.limits.clone());
        let (mut terms, mut coefs) = (Vec::new(), Vec::new());
        for (term, own) in
            self.terms.iter().zip(self.coefs.iter().flat_map(|all| all.chunks(self.count())))
        {
            if own[chosen.clone()].iter().any(|&coef| coef != 0.0) {
                terms.push(*term);
                coefs.extend(&own[chosen.clone()]);
            }
        }
        Self { terms, coefs: Some(coefs), constants, effects: Vec::new(), limits }
    }

    /// Its centred terms as variables, if it is a plain linear combination of them.
    pub(super) fn centred_terms(&self) -> Option<Self> {
        let is_unlimited =
            self.limits.is_empty() && self.terms.iter().all(|term| term.limits == Limits::NONE);
        (self.coefs.is_some() && is_unlimited && self.effects.is_empty()).then(|| Self {
            constants: self.terms.iter().map(|term| -term.centre).collect(),
            ..Self::of_terms(self.terms.iter().map(|term| term.index))
        })
    }

    pub fn on<'a>(&'a self, block: &'a Block) -> Reader<'a> {
        let n_own = self.terms.partition_point(|term| term.index < block.design.n_terms());
        let own = || self.terms[..n_own].iter().map(|term| term.index).collect::<Vec<_>>();
        let terms = self.coefs.is_none().then(|| block.design.row_reader(&own()));
        let has_constants = self.constants.iter().any(|&constant| constant != 0.0);
        Reader { variables: self, block, n_own, terms, has_constants }
    }
}

pub struct Reader<'a> {
    variables: &'a Variables,
    block: &'a Block<'a>,
    /// How many of the terms are the design's.
    n_own: usize,
    terms: Option<RowReader<'a>>,
    has_constants: bool,
}

impl Reader<'_> {
    /// Writes the variables of sorted rows, with each row's values `stride` after the last.
    pub fn read(&self, rows: &[u32], out: &mut [f64], stride: usize) -> Result<()> {
        let Variables { terms, coefs, limits, .. } = self.variables;
        let (count, y_terms) = (self.variables.count(), &terms[self.n_own..]);
        if count == 0 {
            return Ok(());
        }
        if let Some(reader) = &self.terms {
            reader.read(rows, out, stride);
            for (place, term) in (self.n_own..).zip(y_terms) {
                let (y, places) = (self.y_column(term), out[place..].iter_mut().step_by(stride));
                places.zip(rows).for_each(|(out, &row)| *out = y[row as usize]);
            }
            self.add_fixed_parts(rows, out, stride);
            return Ok(());
        }
        if stride != count {
            let values = self.values(rows)?;
            let pairs = out.chunks_mut(stride).zip(values.chunks(count));
            pairs.for_each(|(out, values)| out[..count].copy_from_slice(values));
            return Ok(());
        }
        let (coefs, y_coefs) = coefs.as_deref().unwrap_or_default().split_at(self.n_own * count);
        out.fill(0.0);
        for (term, coefs) in y_terms.iter().zip(y_coefs.chunks(count)) {
            for (out, &row) in out.chunks_mut(count).zip(rows) {
                let y = self.y_column(term)[row as usize] - term.centre;
                out.iter_mut().zip(coefs).for_each(|(out, coef)| *out += coef * y);
            }
        }
        self.add_fixed_parts(rows, out, stride);
        self.block.design.predict(rows, (&terms[..self.n_own], coefs), limits, out)
    }

    fn y_column(&self, term: &Term) -> &[f64] {
        let start = (term.index - self.block.design.n_terms()) * self.block.n_rows();
        &self.block.y[start..][..self.block.n_rows()]
    }

    fn add_fixed_parts(&self, rows: &[u32], out: &mut [f64], stride: usize) {
        let Variables { constants, effects, .. } = self.variables;
        let add = |out: &mut [f64], parts: &[f64]| match parts {
            [only] => out[0] += only,
            _ => add_scaled(&mut out[..parts.len()], 1.0, parts),
        };
        if self.has_constants {
            out.chunks_mut(stride).for_each(|out| add(out, constants));
        }
        for levels in self.block.levels.iter().filter(|_| !effects.is_empty()) {
            for (out, &row) in out.chunks_mut(stride).zip(rows) {
                add(
                    out,
                    &effects[levels[row as usize] as usize * constants.len()..][..constants.len()],
                );
            }
        }
    }

    /// Row by row.
    pub fn values(&self, rows: &[u32]) -> Result<Vec<f64>> {
        let count = self.variables.count();
        let mut values = crate::runtime::memory::filled(0.0, rows.len() * count, "Predictions")?;
        self.read(rows, &mut values, count)?;
        Ok(values)
    }

    /// How many rows to read at a time.
    pub fn stretch(&self) -> usize {
        (BUFFER_SIZE / self.variables.count().max(1)).max(64)
    }
}

//! The combinations of absorbed levels that occur, and sums within levels.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Block, Subset};

/// Rows, or sets of rows that have the same level of every factor.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cells {
    /// For each factor, each cell's level.
    pub levels: Vec<Vec<u32>>,
    pub weights: Vec<f64>,
    pub counts: Vec<u32>,
}

impl Cells {
    pub(super) fn of(block: &Block, subset: Subset) -> Self {
        let (rows, weights) = block.rows_in(subset);
        if let [levels] = block.levels {
            let (mut sums, mut counts) = (vec![0.0; block.n_levels], vec![0; block.n_levels]);
            for (&row, weight) in rows.iter().zip(weights) {
                sums[levels[row as usize] as usize] += weight;
                counts[levels[row as usize] as usize] += 1;
            }
            let seen: Vec<u32> = (0..).zip(&counts).filter(|e| *e.1 > 0).map(|e| e.0).collect();
            return Self {
                weights: gathered(&sums, &seen),
                counts: gathered(&counts, &seen),
                levels: vec![seen],
            };
        }
        let levels = block.levels.iter().map(|levels| gathered(levels, &rows)).collect();
        Self { levels, weights, counts: vec![1; rows.len()] }
    }

    pub(super) fn merged(&self, other: &Self) -> Self {
        let levels = vec![Vec::new(); self.levels.len()];
        let mut all = Self { levels, weights: Vec::new(), counts: Vec::new() };
        let mut places = FxHashMap::default();
        for part in [self, other] {
            for cell in 0..part.weights.len() {
                let key: smallvec::SmallVec<[u32; 4]> =
                    part.levels.iter().map(|levels| levels[cell]).collect();
                let place = *places.entry(key).or_insert_with_key(|key| {
                    all.levels.iter_mut().zip(key).for_each(|(levels, &level)| levels.push(level));
                    all.weights.push(0.0);
                    all.counts.push(0);
                    all.weights.len() - 1
                });
                all.weights[place] += part.weights[cell];
                all.counts[place] = all.counts[place].saturating_add(part.counts[cell]);
            }
        }
        all
    }
}

pub(super) fn gathered<T: Copy>(values: &[T], places: &[u32]) -> Vec<T> {
    places.iter().map(|&place| values[place as usize]).collect()
}

/// `sums[level] += weight * value` for each row and each of its levels, for one vector.
pub fn add_by_level(
    sums: &mut [f64],
    levels: &[impl AsRef<[u32]>],
    weights: &[f64],
    values: &[f64],
) {
    for levels in levels {
        for ((&level, weight), value) in levels.as_ref().iter().zip(weights).zip(values) {
            sums[level as usize] += weight * value;
        }
    }
}

/// `values += scale * effects[level]` for each row and each of its levels, for one vector.
pub fn add_effects(values: &mut [f64], scale: f64, levels: &[impl AsRef<[u32]>], effects: &[f64]) {
    for levels in levels {
        for (value, &level) in values.iter_mut().zip(levels.as_ref()) {
            *value += scale * effects[level as usize];
        }
    }
}

//! The scan of dense products.
//!
//! Each term is cut in two halves, `left * right`. With `A` holding the distinct lefts and `B` the
//! distinct rights, the scan of all the terms is `B.T @ (vector[:, None] * A)`. In a good order
//! the wanted entries form a staircase, and only the tiles that cover it are computed. A tile
//! makes its columns a few hundred rows at a time. Only `B` is also kept, in single precision; it
//! has about the square root of the number of terms in columns.

use std::ops::Range;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::Design;
use super::halves::{Blocks, Halves};
use super::scan::{Pass, place};
use crate::Result;
use crate::linalg::cross::{LEFTS_AT_ONCE, RIGHTS_AT_ONCE, Real, add_cross};
use crate::linalg::vector::{add_scaled, largest};
use crate::linalg::{Wide, vectorised};
use crate::runtime::memory::filled;
use crate::runtime::{self, pieces};

const TILE_LEFTS: usize = 12 * LEFTS_AT_ONCE;
const TILE_RIGHTS: usize = 85 * RIGHTS_AT_ONCE;
/// A tile with fewer terms than this share of its entries is slower than its terms one by one.
const LEAST_FILL: f64 = 1.0 / 12.0;
/// So is a tile with more lefts than this, if it makes about as many halves as it has terms.
const FEW_LEFTS: usize = 8;
/// With few tiles, the rows are split as well, towards this many tasks.
const LEAST_TASKS: usize = 32;

/// A rough scan is within this share of `abs(vector) @ abs(z)`. Each product passes through at most
/// 256 + 4 additions and a few roundings, each of relative error 2^-24.
pub const ROUGH_ERROR: f64 = 1.8e-5;
/// Halves beyond this size could overflow in single precision.
const SINGLE_RANGE: f64 = 1e15;

pub(super) struct Products {
    pub n_terms: usize,
    lefts: Vec<Vec<u32>>,
    rights: Vec<Vec<u32>>,
    tiles: Vec<Tile>,
    /// `B` in single precision, block by block; `None` if that would not be safe.
    single: OnceLock<Option<Vec<Wide>>>,
}

struct Tile {
    lefts: Range<usize>,
    rights: Range<usize>,
    /// For each group of lefts, the rights that it needs, counted from the tile's first.
    needs: Vec<Range<usize>>,
    /// The rights that equal its lefts, as far as there are any.
    twins: Vec<usize>,
    terms: Vec<u32>,
    /// Where each term lies in the tile: its left and its right.
    entries: Vec<(u16, u16)>,
}

/// Numbers the distinct halves in the order in which they are met.
struct Numbering<'a> {
    list: Vec<&'a [u32]>,
    of_atom: Vec<Option<u32>>,
    of_product: FxHashMap<&'a [u32], Option<u32>>,
}

impl<'a> Numbering<'a> {
    fn new(n_atoms: usize) -> Self {
        Self { list: Vec::new(), of_atom: vec![None; n_atoms], of_product: FxHashMap::default() }
    }

    #[inline]
    fn number(&mut self, half: &'a [u32]) -> u32 {
        let known = match half {
            [atom] => &mut self.of_atom[*atom as usize],
            _ => self.of_product.entry(half).or_default(),
        };
        *known.get_or_insert_with(|| {
            self.list.push(half);
            self.list.len() as u32 - 1
        })
    }

    /// The halves in the order of `key`, and where each one lands.
    fn sorted<K: Ord>(&self, key: impl Fn(usize) -> K) -> (Vec<Vec<u32>>, Vec<usize>) {
        let mut order: Vec<usize> = (0..self.list.len()).collect();
        order.sort_by_key(|&half| key(half));
        let mut ranks = vec![0; order.len()];
        order.iter().enumerate().for_each(|(rank, &half)| ranks[half] = rank);
        (order.iter().map(|&half| self.list[half].to_vec()).collect(), ranks)
    }
}

impl Products {
    /// Also returns the terms that are too scattered for tiles.
    pub fn new(design: &Design, terms: &[u32]) -> (Self, Vec<u32>) {
        let n_atoms = design.atoms.n_dense();
        let (mut left_halves, mut right_halves) =
            (Numbering::new(n_atoms), Numbering::new(n_atoms));
        let cut = |&term: &u32| {
            let atoms = design.atoms_of(term as usize);
            let (left, right) = atoms.split_at(atoms.len().div_ceil(2));
            (left_halves.number(left), right_halves.number(right))
        };
        let pairs: Vec<(u32, u32)> = terms.iter().map(cut).collect();
        let (rights, right_ranks) = right_halves.sorted(|half| right_halves.list[half]);
        let mut first_right = vec![usize::MAX; left_halves.list.len()];
        for &(left, right) in &pairs {
            first_right[left as usize] =
                first_right[left as usize].min(right_ranks[right as usize]);
        }
        let (lefts, left_ranks) = left_halves.sorted(|half| first_right[half]);

        let across = rights.len().div_ceil(TILE_RIGHTS);
        let mut grid = vec![(Vec::new(), Vec::new()); lefts.len().div_ceil(TILE_LEFTS) * across];
        for (&term, &(left, right)) in terms.iter().zip(&pairs) {
            let (left, right) = (left_ranks[left as usize], right_ranks[right as usize]);
            let (terms, entries) = &mut grid[left / TILE_LEFTS * across + right / TILE_RIGHTS];
            terms.push(term);
            entries.push(((left % TILE_LEFTS) as u16, (right % TILE_RIGHTS) as u16));
        }
        let (mut tiles, mut scattered) = (Vec::new(), Vec::new());
        for (index, (terms, entries)) in grid.into_iter().enumerate().filter(|e| !e.1.0.is_empty())
        {
            let corner = (index / across * TILE_LEFTS, index % across * TILE_RIGHTS);
            let mut tile = Tile::around(corner, terms, entries);
            let twin = |left: &Vec<u32>| rights.binary_search(left).ok();
            tile.twins = lefts[tile.lefts.clone()].iter().map_while(twin).collect();
            if (tile.terms.len() as f64) < LEAST_FILL * tile.area() as f64
                || tile.terms.len() < 2 * (tile.lefts.len() + tile.rights.len())
                    && tile.lefts.len() > FEW_LEFTS
                    && tile.rights.len() > TILE_LEFTS
            {
                scattered.extend(tile.terms);
            } else {
                tiles.push(tile);
            }
        }
        let n_terms = terms.len() - scattered.len();
        (Self { n_terms, lefts, rights, tiles, single: OnceLock::new() }, scattered)
    }

    pub fn fits_single_precision(&self, design: &Design) -> bool {
        self.single(design).is_some()
    }

    fn single(&self, design: &Design) -> Option<&[Wide]> {
        let build = || {
            let mut sizes = vec![None; design.atoms.n_dense()];
            let is_safe = self.lefts.iter().chain(&self.rights).all(|half| {
                let size = |&atom: &u32| {
                    *sizes[atom as usize].get_or_insert_with(|| largest(design.atoms.dense(atom)))
                };
                let bound: f64 = half.iter().map(size).product();
                bound == 0.0 || (SINGLE_RANGE.recip()..SINGLE_RANGE).contains(&bound)
            });
            let (blocks, halves) = (Blocks::of::<f32>(design), Halves { design, squared: false });
            let length = (blocks.count * self.rights.len() + RIGHTS_AT_ONCE) * blocks.lines;
            // Without room for this copy, scans are only slower.
            let mut kept = is_safe.then(|| filled(Wide::default(), length, "").ok())??;
            for (block, out) in
                (0..blocks.count).zip(kept.chunks_mut(self.rights.len() * blocks.lines))
            {
                halves.write::<f32>(
                    &self.rights,
                    blocks.rows(block),
                    None,
                    out.chunks_mut(blocks.lines),
                );
            }
            Some(kept)
        };
        self.single.get_or_init(build).as_deref()
    }

    pub fn scan(&self, design: &Design, vector: &[f64], pass: Pass, out: &mut [f64]) -> Result<()> {
        let Some(first) = self.tiles.first() else { return Ok(()) };
        let kept = if pass == Pass::Rough { self.single(design) } else { None };
        let blocks =
            if kept.is_some() { Blocks::of::<f32>(design) } else { Blocks::of::<f64>(design) };
        // A vector of size 1 stays in range in any precision.
        let size = largest(vector).max(f64::MIN_POSITIVE);
        let vector: Vec<f64> = vector.iter().map(|value| value / size).collect();
        let halves = Halves { design, squared: pass == Pass::Squares };
        let scan = Scan { products: self, halves, blocks, kept, vector: &vector };
        let n_parts = (LEAST_TASKS / self.tiles.len()).clamp(1, blocks.count.div_ceil(2));
        let of_tile = |tile: &Tile| {
            let parts =
                runtime::map(pieces(blocks.count, blocks.count.div_ceil(n_parts)), |part| {
                    if kept.is_some() {
                        scan.sums::<f32>(tile, part)
                    } else {
                        scan.sums::<f64>(tile, part)
                    }
                })?;
            let mut parts = parts.into_iter();
            let mut sums = parts.next().unwrap_or_default();
            parts.for_each(|part| add_scaled(&mut sums, 1.0, &part));
            Ok(sums)
        };
        let tiles_per_task = runtime::task_size(vector.len() * first.area() / 16);
        let results = runtime::map(self.tiles.chunks(tiles_per_task), |tiles| {
            tiles.iter().map(of_tile).collect::<Result<Vec<_>>>()
        })?;
        for (tile, sums) in self.tiles.iter().zip(results.iter().flatten()) {
            place(out, &tile.terms, sums.iter().map(|sum| sum * size));
        }
        Ok(())
    }
}

impl Tile {
    /// The smallest tile that holds `entries`, which count from `corner`.
    fn around(corner: (usize, usize), terms: Vec<u32>, mut entries: Vec<(u16, u16)>) -> Self {
        let n_lefts = entries.iter().fold(0, |most, entry| most.max(entry.0)) as usize + 1;
        let first = entries.iter().fold(u16::MAX, |least, entry| least.min(entry.1));
        let last = entries.iter().fold(0, |most, entry| most.max(entry.1));
        entries.iter_mut().for_each(|entry| entry.1 -= first);
        let mut needs = vec![Range { start: TILE_RIGHTS, end: 0 }; n_lefts.div_ceil(LEFTS_AT_ONCE)];
        for &(left, right) in &entries {
            let own = &mut needs[left as usize / LEFTS_AT_ONCE];
            *own = own.start.min(right as usize)..own.end.max(right as usize + 1);
        }
        let rights = corner.1 + first as usize..corner.1 + last as usize + 1;
        Self {
            lefts: corner.0..corner.0 + n_lefts,
            rights,
            needs,
            twins: Vec::new(),
            terms,
            entries,
        }
    }

    /// About how many entries are computed.
    fn area(&self) -> usize {
        LEFTS_AT_ONCE * self.needs.iter().map(Range::len).sum::<usize>()
    }
}

struct Scan<'a> {
    products: &'a Products,
    halves: Halves<'a>,
    blocks: Blocks,
    kept: Option<&'a [Wide]>,
    vector: &'a [f64],
}

impl Scan<'_> {
    fn place_of(&self, block: usize, right: usize) -> usize {
        (block * self.products.rights.len() + right) * self.blocks.lines
    }

    /// A tile's lefts on one block, times the vector.
    fn write_lefts<T: Real>(&self, tile: &Tile, block: usize, out: &mut [Wide]) {
        let (rows, lefts) = (self.blocks.rows(block), &self.products.lefts[tile.lefts.clone()]);
        let (columns, twins) = (out.chunks_mut(self.blocks.lines), &tile.twins);
        let Some(kept) = self.kept.filter(|_| twins.len() == lefts.len()) else {
            return self.halves.write::<T>(lefts, rows, Some(self.vector), columns);
        };
        // The kept copy is half the traffic.
        let mut weights: Vec<f32> = self.vector[rows].iter().map(|&value| value as f32).collect();
        weights.resize(self.blocks.lines * size_of::<Wide>() / size_of::<f32>(), 0.0);
        vectorised(
            #[inline(always)]
            || {
                for (column, &twin) in columns.zip(twins) {
                    let values: &[f32] = bytemuck::cast_slice(&kept[self.place_of(block, twin)..]);
                    let pairs = bytemuck::cast_slice_mut::<_, f32>(column).iter_mut().zip(values);
                    pairs.zip(&weights).for_each(|((out, value), weight)| *out = value * weight);
                }
            },
        );
    }

    /// The sums of a tile's terms over some blocks.
    fn sums<T: Real>(&self, tile: &Tile, blocks: Range<usize>) -> Result<Vec<f64>> {
        let (Self { products, halves, .. }, lines) = (self, self.blocks.lines);
        let width = tile.rights.len().next_multiple_of(RIGHTS_AT_ONCE);
        let mut sums = vec![[0.0; LEFTS_AT_ONCE]; tile.needs.len() * width];
        let mut lefts = vec![Wide::default(); tile.needs.len() * LEFTS_AT_ONCE * lines];
        let mut made = vec![Wide::default(); RIGHTS_AT_ONCE * lines];
        for block in blocks {
            runtime::checkpoint()?;
            let rows = self.blocks.rows(block);
            self.write_lefts::<T>(tile, block, &mut lefts);
            for first in (0..width).step_by(RIGHTS_AT_ONCE) {
                let right = tile.rights.start + first;
                let rights = match self.kept {
                    Some(kept) => &kept[self.place_of(block, right)..],
                    None => {
                        let own = &products.rights[right..];
                        halves.write::<T>(own, rows.clone(), None, made.chunks_mut(lines));
                        &made
                    }
                };
                let groups = lefts.chunks(LEFTS_AT_ONCE * lines).zip(sums.chunks_mut(width));
                for (needs, (lefts, sums)) in tile.needs.iter().zip(groups) {
                    if needs.start < first + RIGHTS_AT_ONCE && needs.end > first {
                        add_cross::<T>(lefts, rights, &mut sums[first..]);
                    }
                }
            }
        }
        let entry = |&(left, right): &(u16, u16)| {
            let (group, place) = (left as usize / LEFTS_AT_ONCE, left as usize % LEFTS_AT_ONCE);
            sums[group * width + right as usize][place]
        };
        Ok(tile.entries.iter().map(entry).collect())
    }
}

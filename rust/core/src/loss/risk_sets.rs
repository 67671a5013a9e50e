//! Which rows are at risk at the time of each event.
//!
//! The distinct times of events are numbered in order, stratum by stratum, and each stratum begins
//! with a time of its own that is before any event. A row is at risk after the time at which it
//! enters, up to and including that at which it exits. So sums over risk sets are running sums.

use std::ops::Range;

use crate::Result;
use crate::error::ensure;

pub struct RiskSets {
    pub(super) entries: Vec<u32>,
    pub(super) exits: Vec<u32>,
    /// Each row that ends in an event.
    pub(super) events: Vec<u32>,
    strata: Vec<Range<usize>>,
    has_late_entries: bool,
    /// Each numbered time; minus infinity where a stratum begins.
    pub times: Vec<f64>,
}

impl RiskSets {
    /// A row is at risk after its start, and until its stop. Strata are numbered from 0.
    pub fn new(starts: &[f64], stops: &[f64], is_event: &[bool], strata: &[u32]) -> Result<Self> {
        let has_all = [starts.len(), is_event.len(), strata.len()] == [stops.len(); 3];
        let is_valid = has_all && starts.iter().zip(stops).all(|(start, stop)| start < stop);
        ensure(is_valid, "each row needs a start, a later stop, an event and a stratum")?;
        let events: Vec<u32> = (0..).zip(is_event).filter(|e| *e.1).map(|e| e.0).collect();
        let n_strata = strata.iter().max().map_or(0, |&last| last + 1);
        let mut keys: Vec<(u32, f64)> = (0..n_strata).map(|own| (own, f64::NEG_INFINITY)).collect();
        keys.extend(events.iter().map(|&row| (strata[row as usize], stops[row as usize] + 0.0)));
        keys.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        keys.dedup();
        let mut end = 0;
        let span = |own: &[(u32, f64)]| {
            end += own.len();
            end - own.len()..end
        };
        let spans: Vec<Range<usize>> = keys.chunk_by(|a, b| a.0 == b.0).map(span).collect();
        let times: Vec<f64> = keys.iter().map(|key| key.1).collect();
        let number = |(&time, &stratum): (&f64, &u32)| {
            let own = spans[stratum as usize].clone();
            let (first, later) = (own.start, &times[own][1..]);
            let is_early = later.first().is_none_or(|&earliest| time < earliest);
            (first + if is_early { 0 } else { later.partition_point(|&own| own <= time) }) as u32
        };
        let [entries, exits]: [Vec<u32>; 2] =
            [starts, stops].map(|ends| ends.iter().zip(strata).map(number).collect());
        let has_late_entries = entries.iter().any(|&entry| times[entry as usize].is_finite());
        Ok(Self { entries, exits, events, strata: spans, has_late_entries, times })
    }

    pub fn n_rows(&self) -> usize {
        self.exits.len()
    }

    /// At each time, the sum of `values` over the rows at risk.
    pub(super) fn at_risk(&self, values: &[f64]) -> Vec<f64> {
        let mut sums = vec![0.0; self.times.len()];
        self.exits.iter().zip(values).for_each(|(&exit, value)| sums[exit as usize] += value);
        if self.has_late_entries {
            self.entries.iter().zip(values).for_each(|(&at, value)| sums[at as usize] -= value);
        }
        self.strata.iter().for_each(|own| accumulate(sums[own.clone()].iter_mut().rev()));
        sums
    }

    /// At each time, the sum of `value` over the rows that have their event then.
    pub(super) fn at_events(&self, value: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut sums = vec![0.0; self.times.len()];
        for &row in &self.events {
            sums[self.exits[row as usize] as usize] += value(row as usize);
        }
        sums
    }

    /// For each row, the sum of `shared` over the times at which it is at risk, less any `own` at
    /// the time of its event.
    pub(super) fn over_times(&self, mut shared: Vec<f64>, own: &[f64], out: &mut [f64]) {
        self.strata.iter().for_each(|own| accumulate(shared[own.clone()].iter_mut()));
        out.iter_mut().zip(&self.exits).for_each(|(out, &exit)| *out = shared[exit as usize]);
        if self.has_late_entries {
            out.iter_mut().zip(&self.entries).for_each(|(out, &at)| *out -= shared[at as usize]);
        }
        for &row in self.events.iter().take_while(|_| !own.is_empty()) {
            out[row as usize] -= own[self.exits[row as usize] as usize];
        }
    }

    /// Harrell's concordance: the weight of the pairs in which the row with the higher risk has
    /// its event first, and that of all pairs whose order is known. Equal risks count half.
    pub fn concordance(&self, weights: &[f64], risks: &[f64]) -> (f64, f64) {
        let mut order: Vec<(f64, usize)> = risks.iter().copied().zip(0..).collect();
        order.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let mut is_event = vec![false; self.n_rows()];
        self.events.iter().for_each(|&row| is_event[row as usize] = true);
        // Rows join in the order of their risk. Those that have joined and outlast a time are the
        // ones that entered before it, less those that left before it or have their event then.
        let mut outlasting = Fenwick(vec![0.0; self.times.len() + 1]);
        let rivals = |tree: &Fenwick, rows: &mut dyn Iterator<Item = usize>| {
            let events = rows.filter(|&row| is_event[row]);
            events.map(|row| weights[row] * tree.through(self.exits[row] as usize)).sum::<f64>()
        };
        let mut agreeing = 0.0;
        for tied in order.chunk_by(|a, b| a.0 == b.0) {
            let rows = tied.iter().map(|pair| pair.1);
            agreeing += 0.5 * rivals(&outlasting, &mut rows.clone());
            for row in rows.clone() {
                outlasting.add(self.entries[row] as usize + 1, weights[row]);
                outlasting
                    .add((self.exits[row] + u32::from(!is_event[row])) as usize, -weights[row]);
            }
            agreeing += 0.5 * rivals(&outlasting, &mut rows.clone());
        }
        (agreeing, rivals(&outlasting, &mut (0..self.n_rows())))
    }
}

fn accumulate<'a>(values: impl Iterator<Item = &'a mut f64>) {
    let mut total = 0.0;
    for value in values {
        total += *value;
        *value = total;
    }
}

/// Running sums over places from 1 up, which can be changed (Fenwick, 1994).
struct Fenwick(Vec<f64>);

impl Fenwick {
    fn add(&mut self, mut place: usize, amount: f64) {
        while let Some(sum) = self.0.get_mut(place) {
            *sum += amount;
            place += 1 << place.trailing_zeros();
        }
    }

    fn through(&self, mut place: usize) -> f64 {
        let mut total = 0.0;
        while place > 0 {
            total += self.0[place];
            place &= place - 1;
        }
        total
    }
}

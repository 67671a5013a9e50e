//! The highest scores among those that several threads offer, whatever their order.

use std::sync::Mutex;

/// Scores above a bar, which rises once there are too many.
pub struct Leaders {
    count: usize,
    state: Mutex<(Vec<(f32, u64)>, f32)>,
}

impl Leaders {
    pub fn new(count: usize) -> Self {
        Self { count, state: Mutex::default() }
    }

    /// No score up to this can lead.
    pub fn bar(&self) -> f32 {
        self.state.lock().expect("no holder panics").1
    }

    pub fn offer(&self, found: Vec<(f32, u64)>) {
        let (scored, bar) = &mut *self.state.lock().expect("no holder panics");
        scored.extend(found);
        if scored.len() > 2 * self.count {
            raise(scored, bar, self.count);
        }
    }

    /// The leading numbers in order, and the bar that no other passed.
    pub fn finish(self) -> (Vec<u64>, f32) {
        let (mut scored, mut bar) = self.state.into_inner().expect("no holder panics");
        raise(&mut scored, &mut bar, self.count);
        let mut numbers: Vec<u64> = scored.into_iter().map(|own| own.1).collect();
        numbers.sort_unstable();
        (numbers, bar)
    }
}

fn raise(scored: &mut Vec<(f32, u64)>, bar: &mut f32, count: usize) {
    if scored.len() > count {
        *bar = bar.max(scored.select_nth_unstable_by(count, |a, b| b.0.total_cmp(&a.0)).1.0);
    }
    scored.retain(|own| own.0 > *bar);
}

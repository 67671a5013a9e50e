//! Cox's partial likelihood (1972). y is whether each row ends in an event.
//!
//! A row's risk is its weight times the exponential of its linear predictor. At a time with d events
//! whose weights sum to D, let S be the risk of all rows at risk and E that of the events. Efron's
//! method (1977) gives each event the weight D / d, and the l-th the denominator `S - E l / d`.
//! Breslow's gives all of them S. Rows with no weight are absent, and so do not count in d.

use std::sync::Arc;

use super::{Curvature, Link, Loss, Objective, RiskSets, Start};
use crate::Result;
use crate::linalg::elementary::decay;
use crate::linalg::vector::{multiply, update};

#[derive(Clone)]
pub struct Cox {
    pub sets: Arc<RiskSets>,
    pub is_efron: bool,
}

impl Loss for Cox {
    fn is_quadratic(&self) -> bool {
        false
    }

    fn is_row_wise(&self) -> bool {
        false
    }

    fn absorbs_intercept(&self) -> bool {
        true
    }

    fn limits_predictions(&self) -> bool {
        false
    }

    fn link(&self) -> Link {
        Link::Log
    }

    fn start(&self, means: &[f64], _: &[f64]) -> Start {
        let event_share = if means[0] > 0.0 { means[0] } else { 1.0 };
        Start::on_link_scale(vec![0.0], event_share.sqrt(), event_share)
    }

    fn given(&self, _: &[f64]) -> Box<dyn Objective> {
        Box::new(self.clone())
    }
}

/// Risks are divided by the exponential of `shift`, so that none overflows.
struct Risks {
    shift: f64,
    of_rows: Vec<f64>,
    /// At each time: S, E, D and d.
    sums: [Vec<f64>; 4],
}

impl Risks {
    /// Gives `visit` the time of each event, its weight, its `l / d` and its denominator.
    #[inline(always)]
    fn each_event(&self, mut visit: impl FnMut(usize, f64, f64, f64)) {
        let [at_risk, tied, weights, counts] = &self.sums;
        for (time, &count) in counts.iter().enumerate() {
            // With late entries S is a difference, which rounding could take below E.
            let (at_risk, step) = (at_risk[time].max(tied[time]), count.recip());
            for share in (0..count as u32).map(|earlier| f64::from(earlier) * step) {
                visit(time, weights[time] * step, share, at_risk - share * tied[time]);
            }
        }
    }

    /// The hazard at each time, and the part of it that a row with an event then does not meet.
    fn hazards(&self) -> [Vec<f64>; 2] {
        let [mut hazards, mut missed] = [(); 2].map(|()| vec![0.0; self.sums[0].len()]);
        self.each_event(|time, weight, share, denominator| {
            let hazard = weight / denominator;
            hazards[time] += hazard;
            missed[time] += share * hazard;
        });
        [hazards, missed]
    }
}

impl Cox {
    fn risks(&self, weights: &[f64], predictor: &[f64]) -> Risks {
        let weighted = predictor.iter().zip(weights).filter(|pair| *pair.1 > 0.0);
        let shift = weighted.fold(f64::MIN, |most, pair| most.max(*pair.0));
        let (sets, mut of_rows) = (&self.sets, weights.to_vec());
        update(
            &mut of_rows,
            [predictor],
            #[inline(always)]
            move |weight, [own]| weight * decay((shift - own).max(0.0)),
        );
        let mut counts = sets.at_events(|row| f64::from(weights[row] > 0.0));
        if !self.is_efron {
            update(&mut counts, [], |count, []| count.min(1.0));
        }
        let (tied, totals) =
            (sets.at_events(|row| of_rows[row]), sets.at_events(|row| weights[row]));
        Risks { shift, sums: [sets.at_risk(&of_rows), tied, totals, counts], of_rows }
    }

    /// Each row's expected events, times its weight.
    fn expected(&self, risks: &Risks, out: &mut [f64]) {
        let [hazards, missed] = risks.hazards();
        self.sets.over_times(hazards, &missed, out);
        multiply(out, &risks.of_rows);
    }
}

impl Objective for Cox {
    fn evaluate(&self, weights: &[f64], predictor: &[f64], residual: &mut [f64]) -> f64 {
        let (risks, mut loss) = (self.risks(weights, predictor), 0.0);
        // The saturated model has only the events at risk.
        risks.each_event(|time, weight, share, denominator| {
            loss += weight * (denominator / (risks.sums[2][time] * (1.0 - share))).ln();
        });
        self.expected(&risks, residual);
        update(residual, [], |expected, []| -expected);
        for row in self.sets.events.iter().map(|&row| row as usize) {
            residual[row] += weights[row];
            loss += weights[row] * (risks.shift - predictor[row]);
        }
        if loss.is_finite() { loss } else { f64::INFINITY }
    }

    /// The expected events on the diagonal, less the outer product of each event's chances.
    fn curvature(&self, weights: &Arc<Vec<f64>>, predictor: &[f64], floor: f64) -> Curvature {
        let (risks, mut diagonal) = (self.risks(weights, predictor), vec![0.0; weights.len()]);
        self.expected(&risks, &mut diagonal);
        update(&mut diagonal, [weights], move |expected, [weight]| expected + floor * weight);
        let mut moments = vec![[0.0; 3]; risks.sums[0].len()];
        risks.each_event(|time, weight, share, denominator| {
            let (square, [a, b, c]) = (weight / denominator / denominator, moments[time]);
            moments[time] = [a + square, b + share * square, c + share * share * square];
        });
        let has_ties = moments.iter().any(|own| own[1] > 0.0);
        let (sets, risks, diagonal) = (Arc::clone(&self.sets), risks.of_rows, Arc::new(diagonal));
        let bound = Some(Arc::clone(&diagonal));
        let multiply = move |vector: &[f64], image: &mut [f64]| {
            update(image, [vector, &risks], |_, [value, risk]| value * risk);
            let (mut shared, mut own) = (sets.at_risk(image), Vec::new());
            if has_ties {
                own = sets.at_events(|row| image[row]);
            } else {
                shared.iter_mut().zip(&moments).for_each(|(all, own)| *all *= own[0]);
            }
            for ((all, tied), [a, b, c]) in shared.iter_mut().zip(&mut own).zip(&moments) {
                (*all, *tied) = (a * *all - b * *tied, b * *all - c * *tied);
            }
            sets.over_times(shared, &own, image);
            update(image, [vector, &diagonal, &risks], |sum, [value, expected, risk]| {
                expected * value - risk * sum
            });
        };
        Curvature::Operator { multiply: Arc::new(multiply), bound }
    }

    /// The logarithm of the baseline hazard at each time.
    fn effects(&self, weights: &[f64], predictor: &[f64]) -> Result<Vec<f64>> {
        let risks = self.risks(weights, predictor);
        Ok(risks.hazards()[0].iter().map(|hazard| hazard.ln() - risks.shift).collect())
    }
}

//! Generalised least squares: the loss `e' M e / 2` of the errors e, for a symmetric matrix M that
//! stands in for the weights. It is what remains of lava once the dense part is profiled out.

use std::sync::Arc;

use super::{Curvature, Link, Loss, Objective, Start};
use crate::linalg::vector::{dot, update};

pub struct Metric(pub Arc<Vec<f64>>);

impl Loss for Metric {
    fn is_quadratic(&self) -> bool {
        true
    }

    fn is_row_wise(&self) -> bool {
        false
    }

    fn link(&self) -> Link {
        Link::Identity
    }

    fn start(&self, means: &[f64], deviations: &[f64]) -> Start {
        Start::least_squares(means, deviations)
    }

    fn given(&self, y: &[f64]) -> Box<dyn Objective> {
        let matrix = Arc::clone(&self.0);
        let multiply = move |vector: &[f64], image: &mut [f64]| {
            let rows = image.iter_mut().zip(matrix.chunks(vector.len()));
            rows.for_each(|(value, row)| *value = dot(row, vector));
        };
        let curvature = Curvature::Operator { multiply: Arc::new(multiply), bound: None };
        Box::new(OnRows { y: y.to_vec(), curvature })
    }
}

struct OnRows {
    y: Vec<f64>,
    curvature: Curvature,
}

impl Objective for OnRows {
    fn evaluate(&self, _: &[f64], predictor: &[f64], residual: &mut [f64]) -> f64 {
        update(residual, [&self.y, predictor], |_, [y, fitted]| y - fitted);
        let errors = residual.to_vec();
        self.curvature.apply(residual);
        0.5 * dot(&errors, residual)
    }

    fn curvature(&self, _: &Arc<Vec<f64>>, _: &[f64], _: f64) -> Curvature {
        self.curvature.clone()
    }
}

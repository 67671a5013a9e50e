//! The square-root lasso at `alpha` (Belloni, Chernozhukov and Wang, 2011) is the lasso at the
//! `lambda` that solves `lambda = alpha * sigma(lambda)`, where sigma is the root mean squared error
//! of that lasso (Sun and Zhang, 2012).
//!
//! While the signs stay the same, `sigma^2 = A + B lambda^2`, so a secant step in the squares is
//! exact. Past some alpha the root is 0 and the fit interpolates: sigma gets a floor.

/// The least sigma, as a share of the null model's.
const SIGMA_FLOOR: f64 = 1e-4;

pub struct RootSearch {
    floor: f64,
    lambda: f64,
    sigma: f64,
    /// `B` above.
    slope: f64,
    /// The lambda and sigma at which the slope was last taken.
    anchor: (f64, f64),
    /// Lambdas on either side of the root, for `alpha`.
    bracket: (f64, f64),
    alpha: f64,
}

impl RootSearch {
    /// Starts from the null model, which is the lasso at `lambda`.
    pub fn new(lambda: f64, sigma: f64) -> Self {
        Self {
            floor: SIGMA_FLOOR * sigma,
            lambda,
            sigma,
            slope: 0.0,
            anchor: (lambda, sigma),
            bracket: (0.0, 0.0),
            alpha: f64::NAN,
        }
    }

    pub fn is_saturated(&self) -> bool {
        self.sigma <= self.floor
    }

    pub fn observe(&mut self, lambda: f64, sigma: f64) {
        if (lambda - self.anchor.0).abs() > 1e-3 * lambda {
            self.slope =
                (sigma.powi(2) - self.anchor.1.powi(2)) / (lambda.powi(2) - self.anchor.0.powi(2));
            self.anchor = (lambda, sigma);
        }
        (self.lambda, self.sigma) = (lambda, sigma);
    }

    /// By what share the last lambda misses the root for `alpha`.
    pub fn miss(&self, alpha: f64) -> f64 {
        let wanted = alpha * self.sigma.max(self.floor);
        if wanted == self.lambda {
            0.0
        } else {
            (self.lambda - wanted).abs() / wanted.max(self.lambda)
        }
    }

    /// Whether the search for `alpha` has narrowed to within `share`.
    pub fn is_narrow(&self, alpha: f64, share: f64) -> bool {
        let (low, high) = self.bracket;
        alpha == self.alpha && low.min(self.lambda) >= high.max(self.lambda) * (1.0 - share)
    }

    pub fn reopen(&mut self) {
        self.alpha = f64::NAN;
    }

    /// The next lambda to try.
    pub fn propose(&mut self, alpha: f64) -> f64 {
        if alpha != self.alpha {
            (self.alpha, self.bracket) = (alpha, (alpha * self.floor, f64::INFINITY));
        }
        // Sigma rises with the lambda, so this plain step never passes the root.
        let plain = alpha * self.sigma.max(self.floor);
        let (low, high) = &mut self.bracket;
        if plain < self.lambda {
            *high = high.min(plain)
        } else {
            *low = low.max(plain)
        }
        let constant = self.sigma.powi(2) - self.slope * self.lambda.powi(2);
        let secant = alpha * (constant / (1.0 - alpha.powi(2) * self.slope)).max(0.0).sqrt();
        if secant >= *low && secant <= *high {
            secant
        } else if *high == f64::INFINITY || (secant < *low && *low == alpha * self.floor) {
            *low
        } else if secant > *high && plain == *high {
            *high
        } else {
            (*low * *high).sqrt()
        }
    }
}

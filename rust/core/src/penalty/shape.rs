//! Penalties that are sums over the coefficients.
//!
//! The slope of each in `t`, for strength `a`:
//!
//! - elastic net: `a (l1_ratio + (1 - l1_ratio) t)`
//! - MCP: `max(a - t / gamma, 0)`
//! - SCAD: `min(a, max(gamma a - t, 0) / (gamma - 1))`
//! - lava, as one coefficient: `factor min(ridge t, alpha)`
//! - bridge: `a q t^(q - 1)`

use super::Coordinate;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Shape {
    ElasticNet { l1_ratio: f64 },
    Mcp { gamma: f64 },
    Scad { gamma: f64 },
    Bridge { q: f64 },
    Lava { ridge: f64 },
}

/// For `size = |coef|` from `start` to `end`, the penalty's slope is `base + curvature * size`.
/// The bridge has no such pieces, and gives a quadratic that touches it from above.
#[derive(Clone, Copy)]
pub struct Piece {
    pub start: f64,
    pub end: f64,
    pub base: f64,
    pub curvature: f64,
}

impl Piece {
    #[inline(always)]
    pub fn slope(&self, size: f64) -> f64 {
        self.base + self.curvature * size
    }
}

impl Shape {
    pub const LASSO: Self = Self::ElasticNet { l1_ratio: 1.0 };

    pub fn is_convex(self) -> bool {
        match self {
            Self::ElasticNet { .. } | Self::Lava { .. } => true,
            Self::Bridge { q } => q >= 1.0,
            Self::Mcp { .. } | Self::Scad { .. } => false,
        }
    }

    /// Whether 0 is always a local minimum, so that a coefficient can leave it only by a jump.
    pub fn enters_by_jumps(self) -> bool {
        matches!(self, Self::Bridge { q } if q < 1.0)
    }

    /// How far below 0 the curvature of a piece can be.
    #[inline(always)]
    pub fn concavity(self) -> f64 {
        match self {
            Self::Mcp { gamma } => 1.0 / gamma,
            Self::Scad { gamma } => 1.0 / (gamma - 1.0),
            _ => 0.0,
        }
    }

    /// A coefficient leaves 0 once its gradient passes `(alpha * factor) ** power * slope`. This
    /// is that power.
    #[inline(always)]
    pub fn entry_power(self) -> f64 {
        match self {
            Self::Bridge { q } if q < 1.0 => 1.0 / (2.0 - q),
            _ => 1.0,
        }
    }

    /// The gradient at which the coefficient of a standardised term leaves 0.
    #[inline(always)]
    pub fn entry(self, coordinate: &Coordinate, alpha: f64) -> f64 {
        let (a, Coordinate { unit, curvature, .. }) = (alpha * coordinate.factor, *coordinate);
        match self {
            Self::ElasticNet { l1_ratio } => a * l1_ratio * unit,
            // With a large unit, the jump to the flat part pays before the slope at 0 is reached.
            Self::Mcp { gamma } => a * unit.min((gamma * curvature).sqrt()),
            Self::Scad { gamma } => a * unit.min(((gamma + 1.0) * curvature).sqrt()),
            Self::Bridge { q } if q < 1.0 => {
                let first =
                    (2.0 * (1.0 - q) * a * unit.powf(q) / curvature).powf(self.entry_power());
                curvature * first * (2.0 - q) / (2.0 * (1.0 - q))
            }
            Self::Bridge { q } => a * unit * f64::from(q == 1.0),
            Self::Lava { .. } => 0.0,
        }
    }

    /// For a penalty that selects nothing: an alpha that shrinks a coefficient a thousandfold,
    /// or at which lava has no sparse part.
    pub fn first_alpha(self, coordinate: &Coordinate, gradient: f64, curvature: f64) -> f64 {
        let (q, multiple) = match self {
            Self::Bridge { q } => (q, q),
            Self::Lava { .. } => (1.0, 1.0),
            _ => (2.0, 1.0),
        };
        let slope = multiple * coordinate.factor * coordinate.unit.powf(q);
        gradient.abs().powf(2.0 - q) * (1e3 * curvature).powf(q - 1.0) / slope
    }

    #[inline(always)]
    pub fn value(self, coordinate: &Coordinate, alpha: f64, coef: f64) -> f64 {
        let (a, t) = (alpha * coordinate.factor, coordinate.unit * coef.abs());
        match self {
            Self::ElasticNet { l1_ratio } => a * t * (l1_ratio + 0.5 * (1.0 - l1_ratio) * t),
            Self::Mcp { gamma } => {
                let t = t.min(gamma * a);
                t * (a - 0.5 * t / gamma)
            }
            Self::Scad { gamma } => {
                let t = t.min(gamma * a);
                a * t - 0.5 * (t - a).max(0.0).powi(2) / (gamma - 1.0)
            }
            Self::Bridge { q } => a * t.powf(q),
            Self::Lava { ridge } => {
                let dense = t.min(alpha / ridge);
                a * (t - dense) + 0.5 * coordinate.factor * ridge * dense * dense
            }
        }
    }

    /// The piece that holds `size`. At a knot, that is the outer one if `outward`.
    #[inline(always)]
    pub fn piece(self, coordinate: &Coordinate, alpha: f64, size: f64, outward: bool) -> Piece {
        let (a, unit) = (alpha * coordinate.factor, coordinate.unit);
        let piece = |start, end, base, curvature| Piece {
            start,
            end,
            base: base * unit,
            curvature: curvature * unit * unit,
        };
        let before = |knot: f64| size < knot || (size == knot && !outward);
        match self {
            Self::ElasticNet { l1_ratio } => {
                piece(0.0, f64::INFINITY, a * l1_ratio, a * (1.0 - l1_ratio))
            }
            Self::Mcp { gamma } | Self::Scad { gamma } => {
                let (bend, flat) = (a / unit, gamma * a / unit);
                match self {
                    _ if !before(flat) => piece(flat, f64::INFINITY, 0.0, 0.0),
                    Self::Mcp { .. } => piece(0.0, flat, a, -1.0 / gamma),
                    _ if before(bend) => piece(0.0, bend, a, 0.0),
                    _ => piece(bend, flat, gamma * a / (gamma - 1.0), -1.0 / (gamma - 1.0)),
                }
            }
            Self::Lava { ridge } => match alpha / ridge / unit {
                knot if before(knot) => piece(0.0, knot, 0.0, coordinate.factor * ridge),
                knot => piece(knot, f64::INFINITY, a, 0.0),
            },
            Self::Bridge { q } => {
                let t = (unit * size).max(1e-100);
                let slope = a * q * t.powf(q - 1.0);
                let (base, curvature) = if q <= 1.0 { (slope, 0.0) } else { (0.0, slope / t) };
                piece(0.0, f64::INFINITY, base, curvature)
            }
        }
    }

    /// The allowed `coef` that minimises `curvature / 2 * (coef - target) ** 2` plus the penalty.
    #[inline(always)]
    pub fn shrink(self, coordinate: &Coordinate, alpha: f64, target: f64, curvature: f64) -> f64 {
        let allowed = |size: f64| coordinate.confine(size.copysign(target));
        let stationary = |piece: &Piece| {
            let size = (curvature * target.abs() - piece.base) / (curvature + piece.curvature);
            size.max(piece.start).min(piece.end)
        };
        let cost = |coef: f64| {
            curvature * coef * (0.5 * coef - target) + self.value(coordinate, alpha, coef)
        };
        let better = |best: f64, other: f64| if cost(other) < cost(best) { other } else { best };
        match self {
            Self::ElasticNet { .. } => {
                allowed(stationary(&self.piece(coordinate, alpha, 0.0, true)))
            }
            Self::Mcp { .. } | Self::Scad { .. } | Self::Lava { .. }
                if curvature > self.concavity() * coordinate.unit.powi(2) =>
            {
                let mut size = 0.0;
                loop {
                    let piece = self.piece(coordinate, alpha, size, true);
                    size = stationary(&piece);
                    if size < piece.end || piece.end == f64::INFINITY {
                        return allowed(size);
                    }
                }
            }
            Self::Mcp { .. } | Self::Scad { .. } | Self::Lava { .. } => {
                let (mut best, mut start) = (allowed(0.0), 0.0);
                while start < f64::INFINITY {
                    let piece = self.piece(coordinate, alpha, start, true);
                    let is_convex = curvature + piece.curvature > 0.0;
                    best = better(
                        best,
                        allowed(if is_convex { stationary(&piece) } else { piece.end }),
                    );
                    start = piece.end;
                }
                best
            }
            Self::Bridge { q } => {
                let strength = alpha * coordinate.factor * q * coordinate.unit.powf(q) / curvature;
                let root = allowed(bridge_root(target.abs(), strength, q));
                if q < 1.0 { better(allowed(0.0), root) } else { root }
            }
        }
    }

    /// How far `coef` is from optimal, in the units of its gradient.
    #[inline(always)]
    pub fn miss(self, coordinate: &Coordinate, alpha: f64, coef: f64, gradient: f64) -> f64 {
        let curvature = coordinate.curvature;
        let best = || self.shrink(coordinate, alpha, coef + gradient / curvature, curvature);
        let move_due = || curvature * (best() - coef).abs();
        if matches!(self, Self::Bridge { .. }) {
            return move_due();
        }
        let slope = self.piece(coordinate, alpha, coef.abs(), true).slope(coef.abs());
        let up = gradient - if coef < 0.0 { -slope } else { slope };
        let down = -gradient - if coef > 0.0 { -slope } else { slope };
        let up = if coef < coordinate.high { up } else { 0.0 };
        let down = if coef > coordinate.low { down } else { 0.0 };
        let local = up.max(down).max(0.0);
        // Only a coordinate whose own problem is not convex can have a better minimum elsewhere.
        let is_convex = self.concavity() * coordinate.unit.powi(2) <= curvature;
        if is_convex { local } else { local.max(move_due()) }
    }
}

/// The largest root of `size + strength * size ** (q - 1) = target`, or 0 if it has none.
/// Newton's method approaches it from above, in a variable in which the equation is convex.
fn bridge_root(target: f64, strength: f64, q: f64) -> f64 {
    if strength == 0.0 || q == 1.0 {
        return (target - strength).max(0.0);
    }
    let (linear, other, power, mut x) = if q < 1.0 {
        (1.0, strength, q - 1.0, target)
    } else {
        (strength, 1.0, 1.0 / (q - 1.0), target.powf(q - 1.0).min(target / strength))
    };
    for _ in 0..100 {
        let curved = other * x.powf(power);
        let slope = linear + power * curved / x;
        let step = (linear * x + curved - target) / slope;
        if !(slope > 0.0 && step < x) {
            return 0.0;
        }
        x -= step;
        if step <= 1e-9 * x * (q - 1.0).abs() {
            break;
        }
    }
    if q < 1.0 { x } else { x.powf(power) }
}

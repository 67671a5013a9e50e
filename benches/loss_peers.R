# Times glmnet or conquer on the arrays that loss_peers.py left in a folder.
suppressMessages({ library(glmnet); library(doMC); library(Matrix) })
args <- commandArgs(TRUE)
setwd(args[1])
registerDoMC(2)
read <- function(name) readBin(name, "double", file.size(name) / 8)

weights <- read("weights")
n <- length(weights)
x <- if (file.exists("p")) {
  sparseMatrix(i = read("i"), p = read("p"), x = read("x"), dims = c(n, length(read("p")) - 1), index1 = FALSE)
} else matrix(read("x"), nrow = n)
y <- drop(matrix(read("y"), nrow = n))
folds <- (seq_len(n) - 1) %% 5 + 1
alphas <- read("alphas")

if (args[2] == "conquer") {
  library(conquer)
  x <- as.matrix(x)
  job <- function() parallel::mclapply(0:5, function(fold) {
    conquer.reg(x[folds != fold, ], y[folds != fold], lambda = alphas, tau = 0.75, kernel = "logistic", h = read("known"))
  }, mc.cores = 2)
} else {
  tweedie <- quasi(link = "log", variance = "mu")
  tweedie$variance <- function(mean) mean^1.5
  tweedie$dev.resids <- function(y, mean, weights) 4 * weights * (sqrt(y) - sqrt(mean))^2 / sqrt(mean)
  family <- switch(args[3], responses = "mgaussian", `grouped-classes` = "multinomial", gamma = Gamma("log"), tweedie = tweedie,
                   `negative-binomial` = MASS::negative.binomial(1 / read("known")), args[3])
  if (args[3] == "cox") y <- survival::Surv(y[, 1], y[, 2])
  if (args[3] == "grouped-classes") alphas <- alphas * 2
  if (args[3] == "responses") alphas <- alphas * sqrt(ncol(y))
  invisible(glmnet(matrix(rnorm(200), 20), rnorm(20)))
  job <- function() cv.glmnet(x, y, weights = weights, family = family, lambda = alphas, foldid = folds,
                              parallel = n > 1000 || ncol(x) > 1000, cox.ties = "efron",
                              type.multinomial = if (args[3] == "grouped-classes") "grouped" else "ungrouped")
}
seconds <- system.time(job())[["elapsed"]]
if (seconds < 1) seconds <- min(replicate(3, system.time(job())[["elapsed"]]))
cat(seconds, "\n")

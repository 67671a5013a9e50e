# Times glmnet or conquer on the arrays that r_peers.py left in a folder, and writes the results there.
suppressMessages({ library(glmnet); library(doMC); library(Matrix) })
args <- setNames(as.list(commandArgs(TRUE)), c("folder", "peer", "loss", "threads"))
setwd(args$folder)
registerDoMC(as.integer(args$threads))

read <- function(name) if (file.exists(name)) readBin(name, "double", file.size(name) / 8)
write_result <- function(name, values) writeBin(as.double(values), file.path("results", name))
read_matrix <- function(name) {
  part <- function(suffix) read(paste0(name, suffix))
  if (is.null(part("_rows"))) return(matrix(read(name), part("_shape")[1]))
  sparseMatrix(i = part("_rows"), p = part("_starts"), x = read(name), dims = part("_shape"), index1 = FALSE)
}

x <- read_matrix("X")
y <- drop(matrix(read("y"), read("n_rows")))
folds <- if (file.exists("folds")) read("folds") + 1
alphas <- read("alphas")
weights <- read("weights")
parameter <- read("parameter")
l1_ratio <- c(read("l1_ratio"), 1)[1]

if (args$peer == "conquer") {
  library(conquer)
  x <- as.matrix(x)
  job <- function() parallel::mclapply(0:max(folds), function(fold) {
    conquer.reg(x[folds != fold, ], y[folds != fold], lambda = alphas, tau = 0.75, kernel = "logistic", h = parameter)
  }, mc.cores = as.integer(args$threads))
} else {
  tweedie <- quasi(link = "log", variance = "mu")
  tweedie$variance <- function(mean) mean^1.5
  tweedie$dev.resids <- function(y, mean, weights) 4 * weights * (sqrt(y) - sqrt(mean))^2 / sqrt(mean)
  family <- switch(args$loss, squared = "gaussian", logistic = "binomial", responses = "mgaussian",
                   `grouped-classes` = "multinomial", gamma = Gamma("log"), tweedie = tweedie,
                   `negative-binomial` = MASS::negative.binomial(1 / parameter), args$loss)
  grouping <- if (args$loss == "grouped-classes") "grouped" else "ungrouped"
  # riata weighs a group by the root of its size, and glmnet does not.
  group_size <- switch(args$loss, responses = ncol(y), `grouped-classes` = length(unique(y)), 1)
  if (!is.null(alphas)) alphas <- alphas * sqrt(group_size)
  if (args$loss == "cox") y <- survival::Surv(y[, 1], y[, 2])
  # Loading the methods stays off the clock.
  invisible(glmnet(matrix(rnorm(200), 20), rnorm(20)))
  job <- function() {
    set.seed(0)
    # On a small job, forking costs more than it gains.
    cv.glmnet(x, y, weights = weights, family = family, alpha = l1_ratio, lambda = alphas, foldid = folds,
              parallel = max(dim(x)) > 1000 || ncol(x) > 100 || !is.character(family),
              cox.ties = "efron", type.multinomial = grouping)
  }
}

# As `timed` in harness.py.
times <- c()
while (sum(times) < 1) {
  start <- Sys.time()
  fit <- job()
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
write_result("seconds", min(times))
if (file.exists("new_X")) {
  write_result("predictors", predict(fit, read_matrix("new_X"), s = "lambda.min"))
} else if (args$peer == "glmnet" && !is.list(fit$glmnet.fit$beta)) {
  write_result("losses", fit$cvm)
  write_result("coefs", as.matrix(fit$glmnet.fit$beta))
  write_result("intercepts", fit$glmnet.fit$a0)
}

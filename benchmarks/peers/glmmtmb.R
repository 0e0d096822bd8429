# Time glmmTMB's Tweedie fit, and its objective with gradient. Arguments: a CSV file, a formula.
arguments <- commandArgs(trailingOnly = TRUE)
suppressWarnings(library(glmmTMB))
data <- read.csv(arguments[1])
fit_time <- system.time(fit <- glmmTMB(as.formula(arguments[2]), data, family = tweedie()))
gradient_times <- sapply(1:10, function(i) {
  point <- fit$fit$par + i * 1e-6  # A new point each time, so that nothing is reused.
  system.time({ fit$obj$fn(point); fit$obj$gr(point) }, gcFirst = FALSE)[["elapsed"]]
})
cat(sprintf('{"version": "%s", "seconds": %f, "gradient_seconds": %f, "log_likelihood": %f}\n',
            packageVersion("glmmTMB"), fit_time[["elapsed"]], min(gradient_times), logLik(fit)))

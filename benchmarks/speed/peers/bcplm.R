# Time cplm's Bayesian Tweedie fit, with four chains. Arguments: a CSV file, a formula.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(cplm))
data <- read.csv(arguments[1])
set.seed(1)
time <- system.time(
  fit <- bcplm(as.formula(arguments[2]), data = data, n.chains = 4, n.thin = 1, n.report = 0)
)
cat(sprintf('\n{"version": "%s", "seconds": %f, "ess": %f}\n',
            packageVersion("cplm"), time[["elapsed"]], min(coda::effectiveSize(fit$sims.list))))

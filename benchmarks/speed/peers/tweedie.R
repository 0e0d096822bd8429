# Time the tweedie package's CDF or quantiles. Arguments: a CSV file of x, mu, phi and p; cdf or ppf.
arguments <- commandArgs(trailingOnly = TRUE)
library(tweedie)
rows <- read.csv(arguments[1])
routes <- if (arguments[2] == "cdf") list(ptweedie, ptweedie.series) else list(qtweedie)
best <- Inf
for (route in routes) {
  seconds <- system.time(
    values <- route(rows$x, mu = rows$mu, phi = rows$phi, power = rows$p[1])
  )[["elapsed"]]
  best <- min(best, seconds)
}
cat(sprintf('{"version": "%s", "seconds": %f, "total": %.12g}\n',
            packageVersion("tweedie"), best, sum(values)))

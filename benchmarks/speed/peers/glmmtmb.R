# Time glmmTMB's fit. Arguments: a CSV file, formulas for the mean, the dispersion and the zeros,
# and a family.
arguments <- commandArgs(trailingOnly = TRUE)
suppressWarnings(library(glmmTMB))
data <- read.csv(arguments[1])
fit_time <- system.time(fit <- glmmTMB(
  as.formula(arguments[2]), data, dispformula = as.formula(arguments[3]),
  ziformula = as.formula(arguments[4]), family = get(arguments[5])()
))
gradient_times <- sapply(1:3, function(i) {
  point <- fit$fit$par + i * 1e-6  # A new point each time, so that nothing is reused.
  system.time({ fit$obj$fn(point); fit$obj$gr(point) }, gcFirst = FALSE)[["elapsed"]]
})
peak <- grep("VmHWM", readLines("/proc/self/status"), value = TRUE)
cat(sprintf('{"version": "%s", "seconds": %f, "gradient_seconds": %f, "memory": %f}\n',
            packageVersion("glmmTMB"), fit_time[["elapsed"]], min(gradient_times),
            as.numeric(gsub("\\D", "", peak)) * 1024e-9))

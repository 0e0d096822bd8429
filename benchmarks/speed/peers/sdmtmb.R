# Time sdmTMB's fit of the cod survey and its bias-corrected index. Prints one line of JSON.
# Arguments: the survey's file, the grid's file, the mesh's cutoff.
suppressMessages(library(sdmTMB))
arguments <- commandArgs(trailingOnly = TRUE)
d <- read.csv(arguments[1], stringsAsFactors = TRUE)
grid <- replicate_df(read.csv(arguments[2]), "year", unique(d$year))
grid$fyear <- factor(paste0("y", grid$year))
clock <- function() proc.time()[["elapsed"]]
began <- clock()
mesh <- make_mesh(d, c("X", "Y"), cutoff = as.numeric(arguments[3]))
fit <- sdmTMB(density ~ 0 + fyear + depth_scaled + depth_scaled2, data = d, mesh = mesh,
              time = "year", spatiotemporal = "iid", family = tweedie())
fitted <- clock()
index <- get_index(predict(fit, newdata = grid, return_tmb_object = TRUE), area = 4,
                   bias_correct = TRUE)
cat(sprintf('{"version": "%s", "seconds": %f, "index": %f}\n',
            packageVersion("sdmTMB"), clock() - began, clock() - fitted))

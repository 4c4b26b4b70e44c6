# Writes mclust.json: mclust's parameter counts and M-steps for set responsibilities.
# Run in this folder, with R and mclust installed: Rscript make_mclust_figures.R
suppressMessages(library(mclust))
set.seed(1)
numbers <- function(x) paste0("[", paste(sprintf("%.17g", x), collapse = ","), "]")

describe <- function(X, groups, softness) {
  z <- unmap(groups) + softness * matrix(runif(nrow(X) * max(groups)), nrow(X))
  z <- round(z / rowSums(z), 3)
  z[, 1] <- pmax(1 - rowSums(z[, -1, drop = FALSE]), 0)
  models <- sapply(mclust.options("emModelNames"), function(name) {
    sigma <- mstep(data = X, modelName = name, z = z)$parameters$variance$sigma
    count <- nMclustParams(name, ncol(X), ncol(z))
    sprintf('"%s":{"n_parameters":%d,"covariances":%s}', name, count, numbers(sigma))
  })
  sprintf('{"d":%d,"X":%s,"responsibilities":%s,\n"models":{\n%s}}', ncol(X),
          paste0("[", paste(t(X), collapse = ","), "]"),
          paste0("[", paste(round(t(z), 3), collapse = ","), "]"), paste(models, collapse = ",\n"))
}

groups <- rep(1:4, c(20, 30, 40, 50))
tilted <- do.call(rbind, lapply(1:4, function(k) {
  matrix(rnorm(5 * sum(groups == k)), ncol = 5) %*% matrix(rnorm(25), 5) + k
}))
cases <- c(
  iris = describe(as.matrix(iris[, 1:4]), as.integer(iris$Species), 0.05),
  faithful = describe(as.matrix(faithful), 1 + (faithful$eruptions > 3), 0.2),
  tilted = describe(round(tilted, 3), groups, 0)
)
cat(sprintf('{"mclust":"%s","cases":{\n%s}}\n', packageVersion("mclust"),
            paste(sprintf('"%s":%s', names(cases), cases), collapse = ",\n")), file = "mclust.json")

# Writes mclust_fits.json: mclust's converged fits to iris with a prior, and with noise.
# Run in this folder, with R and mclust installed: Rscript make_mclust_fits.R
suppressMessages(library(mclust))
numbers <- function(x) paste0("[", paste(sprintf("%.15g", x), collapse = ","), "]")
X <- as.matrix(iris[, 1:4])
control <- emControl(tol = c(1e-14, 1e-14))
species <- unmap(as.integer(iris$Species))

describe <- function(name, fit) {
  found <- fit$parameters
  sprintf('"%s":{"log_likelihood":%.15g,"weights":%s,"means":%s,"covariances":%s}', name,
          fit$loglik, numbers(found$pro), numbers(found$mean), numbers(found$variance$sigma))
}
with_prior <- sapply(c("VVV", "EEE", "VVI", "VII"), function(name) {
  describe(name, me(X, name, species, prior = priorControl(), control = control))
})
density <- 1 / prod(apply(X, 2, function(column) diff(range(column))))
with_noise <- sapply(c("VVV", "EEE", "VVI", "VII", "EEI", "VEV"), function(name) {
  describe(name, me(X, name, cbind(0.9 * species, 0.1), Vinv = density, control = control))
})
cat(sprintf('{"mclust":"%s","X":%s,\n"prior":{\n%s},\n"noise":{\n%s}}\n', packageVersion("mclust"),
            numbers(t(X)), paste(with_prior, collapse = ",\n"), paste(with_noise, collapse = ",\n")),
    file = "mclust_fits.json")

# requires: r-base r-missmda r-rcppml r-jsonlite
# missMDA and RcppML, on a file in the request: Rscript components.R REQUEST REPLY

# The five leading components of the table that missMDA fills at this rank.
pca <- function(file, rank) {
  table <- as.matrix(read.csv(file, header = FALSE))
  loadNamespace("missMDA")
  seconds <- system.time({
    filled <- missMDA::imputePCA(table, ncp = rank, scale = FALSE)$completeObs
    found <- prcomp(filled, rank. = 5)
  })[["elapsed"]]
  list(name = paste("missMDA", packageVersion("missMDA")), seconds = seconds,
       components = t(unname(found$rotation)), shares = found$sdev[1:5]^2 / sum(found$sdev^2))
}

nmf <- function(file, rank) {
  library(Matrix)
  matrix <- methods::as(methods::as(Matrix::readMM(file), "dMatrix"), "CsparseMatrix")
  RcppML::setRcppMLthreads(as.integer(Sys.getenv("OMP_NUM_THREADS")))
  seconds <- system.time(fit <- RcppML::nmf(matrix, rank, seed = 1, verbose = FALSE))[["elapsed"]]
  left <- sweep(fit$w, 2, fit$d, "*")
  overlap <- sum(as.matrix(Matrix::crossprod(left, matrix)) * fit$h)
  squares <- sum(matrix@x^2) - 2 * overlap + sum(crossprod(left) * tcrossprod(fit$h))
  list(name = paste("RcppML", packageVersion("RcppML")), seconds = seconds, error = sqrt(squares))
}

files <- commandArgs(trailingOnly = TRUE)
request <- jsonlite::read_json(files[1])
results <- lapply(request$calls, function(options) do.call(request$task, options))
jsonlite::write_json(results, files[2], auto_unbox = TRUE, digits = NA)

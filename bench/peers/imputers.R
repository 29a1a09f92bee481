# requires: r-base r-missforest r-mice r-pan r-rpart r-jsonlite
# missForest and mice, on CSV files in the request's folder: Rscript imputers.R REQUEST REPLY

read_table <- function(folder, stem) {
  read.csv(file.path(folder, paste0(stem, ".csv")), stringsAsFactors = TRUE, na.strings = "")
}

forest <- function(folder, stem) {
  table <- read_table(folder, stem)
  loadNamespace("missForest")
  loadNamespace("ranger")
  threads <- as.integer(Sys.getenv("OMP_NUM_THREADS"))
  seconds <- system.time(filled <- missForest::missForest(table, num.threads = threads)$ximp)[["elapsed"]]
  list(name = paste("missForest", packageVersion("missForest")), seconds = seconds, filled = filled)
}

# One of mice's methods for every column. 2l.pan takes the column id for the groups,
# gives each predictor its groups' means too, and gives the column `slopes` random slopes.
chained <- function(table, m, method, slopes = "") {
  predictors <- mice::make.predictorMatrix(table)
  methods <- mice::make.method(table)
  if (method != "default") methods[methods != ""] <- method
  if (method == "2l.pan") {
    if ("arm" %in% names(table)) table$arm_by_visit <- table$arm * table$visit
    methods <- mice::make.method(table)
    methods[methods != ""] <- method
    predictors <- mice::make.predictorMatrix(table)
    spreads <- sapply(table, function(cells) max(tapply(cells, table$id, sd, na.rm = TRUE), na.rm = TRUE))
    balanced <- names(table) %in% c("year", "visit", "arm_by_visit")
    predictors[, spreads > 0 & !balanced] <- 3 * predictors[, spreads > 0 & !balanced]
    methods[spreads == 0 & methods != ""] <- "2lonly.pmm"
    predictors[spreads == 0, ] <- pmin(predictors[spreads == 0, ], 1)
    if (slopes != "") predictors[, slopes] <- 2
    predictors[, "id"] <- -2
    diag(predictors) <- 0
  }
  fit <- mice::mice(table, m = m, method = methods, predictorMatrix = predictors,
                    printFlag = FALSE, remove.collinear = FALSE)
  mice::complete(fit, "long")
}

# Writes the drawn tables of each of the file's samples to STEM-drawn.csv.
draws <- function(folder, stem, m, method, slopes = "") {
  samples <- read_table(folder, stem)
  loadNamespace("mice")
  tables <- split(samples[names(samples) != "sample"], samples$sample)
  seconds <- system.time(drawn <- suppressWarnings(lapply(tables, chained, m, method, slopes)))[["elapsed"]]
  for (sample in names(drawn)) drawn[[sample]]$sample <- as.integer(sample)
  if (nrow(samples) * m < 1.5e6) {
    write.csv(do.call(rbind, drawn), file.path(folder, paste0(stem, "-drawn.csv")), row.names = FALSE)
  }
  list(name = paste("mice", packageVersion("mice")), seconds = seconds)
}

files <- commandArgs(trailingOnly = TRUE)
request <- jsonlite::read_json(files[1])
results <- lapply(request$calls, function(options) {
  set.seed(0)
  do.call(request$task, c(list(request$data), options))
})
jsonlite::write_json(results, files[2], auto_unbox = TRUE, digits = NA, dataframe = "columns")

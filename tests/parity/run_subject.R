# Rscript run_subject.R SUBJECT_PATH OUTPUT_PATH
# Runs a subject's file, and writes the data sets and reference values that it adds as JSON.

data_sets <- references <- list()

# Loads "package::name". Some packages do not export their data sets.
load_data_set <- function(name) {
  parts <- strsplit(name, "::")[[1]]
  tryCatch(getExportedValue(parts[1], parts[2]), error = function(error) {
    index <- data(package = parts[1])$results[, "Item"]
    item <- index[sub(" .*", "", index) == parts[2]]
    data(list = gsub(".*\\(|\\)", "", item), package = parts[1], envir = environment())
    get(parts[2])
  })
}

add_data_set <- function(name, frame) {
  levels <- lapply(Filter(is.factor, frame), levels)
  data_sets[[name]] <<- list(columns = lapply(frame, as.vector), levels = levels)
}

# A named vector is compared by name, and any other by position.
add_reference <- function(name, values) {
  references[[name]] <<- as.list(unlist(values))
}

# Estimates and standard errors, with the names that `get_coefficients` gives in Python.
get_coefficients <- function(model, covariance = vcov(model)) {
  list(estimate = coef(model), se = setNames(sqrt(diag(covariance)), names(coef(model))))
}

arguments <- commandArgs(trailingOnly = TRUE)
options(contrasts = c("contr.treatment", "contr.treatment"))
set.seed(1)
source(arguments[1])
output <- list(data_sets = data_sets, references = references)
jsonlite::write_json(output, arguments[2], auto_unbox = TRUE, digits = I(17), na = "null")

# Serves the R package named on the command line over emlab's protocol (docs/programs.md).
#
# The package's own script defines `operations`: for each, a function of the request, the data and
# the options that does all conversion and returns `run`, the timed work, and `read`, which turns
# the result of `run` into the reply's fields. The data are `x`, a matrix, `lengths`, and
# `designs`, which has a matrix for each block of coefficients.

package <- commandArgs(trailingOnly = TRUE)[1]
requests <- file("stdin", "r")
unlink(tempdir(), recursive = TRUE) # emlab ends a program by killing it, which would leave this.

needed <- c(package, "jsonlite")
if (!all(vapply(needed, requireNamespace, TRUE, quietly = TRUE))) {
  readLines(requests, n = 1)
  cat(sprintf("{\"unavailable\": \"in R, install.packages(c('%s', 'jsonlite'))\"}\n", package))
  quit()
}
suppressPackageStartupMessages(library(package, character.only = TRUE))
source(paste0(package, ".R"))

# R would compile these scripts' functions at their second call, inside the clock. The packages'
# own are compiled already.
invisible(compiler::enableJIT(0))
held <- new.env() # What lasts between requests.

describe <- function(request) {
  held$options <- request$options
  list(
    protocol = 1,
    operations = names(operations),
    version = packageDescription(package)$Version,
    versions = list(R = as.character(getRversion()))
  )
}

keep_data <- function(request) {
  x <- t(request$columns)
  storage.mode(x) <- "double"
  designs <- lapply(request$designs, function(design) t(design$columns))
  held$data <- list(x = x, lengths = request$lengths, designs = designs)
  held$request <- NULL
  setNames(list(), character())
}

operate <- function(request) {
  if (!identical(request, held$request)) { # A benchmark repeats its request.
    held$call <- operations[[request$request]](request, held$data, held$options)
    held$request <- request
  }
  set.seed(request$seed)
  began <- Sys.time()
  result <- held$call$run()
  seconds <- as.numeric(Sys.time()) - as.numeric(began)
  c(list(seconds = seconds), held$call$read(result))
}

answer <- function(request) {
  sink(stderr()) # What the package prints must not end up among the replies.
  on.exit(sink())
  handler <- switch(request$request, describe = describe, data = keep_data, operate)
  refusal <- function(e) list(error = conditionMessage(e))
  tryCatch(suppressWarnings(handler(request)), error = refusal)
}

na_as_nan <- function(values) replace(values, is.na(values), NaN)

while (length(line <- readLines(requests, n = 1))) {
  reply <- answer(jsonlite::parse_json(line, simplifyVector = TRUE, simplifyDataFrame = FALSE))
  reply <- rapply(reply, na_as_nan, c("numeric", "matrix", "array"), how = "replace")
  # 17 digits carry a double exactly. I() marks a vector that stays a list at length 1.
  text <- jsonlite::toJSON(reply, auto_unbox = TRUE, digits = I(17), na = "string")
  writeLines(text)
  flush(stdout())
  # A large message leaves much garbage, which would be collected in the package's time.
  if (nchar(line, "bytes") + nchar(text, "bytes") > 1e6) {
    rm(line, reply, text)
    invisible(gc())
  }
}

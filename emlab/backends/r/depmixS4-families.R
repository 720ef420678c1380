# emlab's emissions as depmixS4's responses.
#
# depmixS4 holds, for each state, a list of responses that are independent given the state. Each
# family here says how to `build` state k's from its columns `x`, and how to `read` its parameters
# back from `states`, which has that list for every state.

# One response. `start` is left out of a model that is to find its own.
response <- function(y, family, start, blank) {
  if (blank) {
    return(GLMresponse(y ~ 1, data = NULL, family = family))
  }
  GLMresponse(y ~ 1, data = NULL, family = family, pstart = start)
}

# Counts of outcomes, a column for each. The identity link makes the update closed-form.
outcomes <- function(counts, probabilities, blank) {
  response(counts, multinomial("identity"), probabilities, blank)
}

one_hot <- function(symbols, n) outer(symbols, seq_len(n) - 1, "==") + 0

each_column <- function(x, build) lapply(seq_len(ncol(x)), function(d) build(x[, d], d))

# A matrix with a row for each state, of what `value` finds in each of its responses.
by_state <- function(states, value) {
  unname(do.call(rbind, lapply(states, function(responses) unlist(lapply(responses, value)))))
}

coefficients_of <- function(response) as.vector(response@parameters$coefficients)

read_probabilities <- function(states, like) list(probabilities = by_state(states, coefficients_of))

read_means <- function(states) list(means = by_state(states, coefficients_of))

deviations <- function(emission, k, x) sqrt(matrix(emission$covariances, ncol = ncol(x))[k, ])

read_variances <- function(states, like) {
  variances <- by_state(states, function(r) r@parameters$sd^2)
  # A spherical Gaussian's are a plain vector, which has no `dim`.
  list(covariances = array(variances, dim(as.array(like$covariances))))
}

read_matrices <- function(states, like) {
  entries <- by_state(states, function(r) as.vector(depmixS4:::par2cov(r@parameters$Sigma)))
  list(covariances = array(entries, dim(like$covariances)))
}

families <- list(
  categorical = list(
    build = function(emission, k, x, blank) {
      probabilities <- emission$probabilities[k, ]
      list(outcomes(one_hot(x[, 1], length(probabilities)), probabilities, blank))
    },
    read = read_probabilities
  ),
  multinomial = list(
    build = function(emission, k, x, blank) list(outcomes(x, emission$probabilities[k, ], blank)),
    read = read_probabilities
  ),
  bernoulli = list(
    build = function(emission, k, x, blank) {
      p <- emission$probabilities[k, ]
      each_column(x, function(y, d) outcomes(one_hot(y, 2), c(1 - p[d], p[d]), blank))
    },
    read = function(states, like) {
      list(probabilities = by_state(states, function(r) coefficients_of(r)[2]))
    }
  ),
  poisson = list(
    build = function(emission, k, x, blank) {
      # Under the identity link, the first step of glm.fit is exact. Users get the log link.
      family <- if (blank) poisson() else poisson("identity")
      each_column(x, function(y, d) response(y, family, emission$rates[k, d], blank))
    },
    read = function(states, like) {
      list(rates = by_state(states, function(r) r@family$linkinv(coefficients_of(r))))
    }
  ),
  normal = list(
    build = function(emission, k, x, blank) {
      sd <- deviations(emission, k, x)
      each_column(x, function(y, d) response(y, gaussian(), c(emission$means[k, d], sd[d]), blank))
    },
    read = function(states, like) c(read_means(states), read_variances(states, like))
  ),
  multivariate_normal = list(
    build = function(emission, k, x, blank) {
      start <- c(emission$means[k, ], depmixS4:::cov2par(emission$covariances[k, , ]))
      list(MVNresponse(x ~ 1, pstart = if (!blank) start))
    },
    read = function(states, like) c(read_means(states), read_matrices(states, like))
  )
)

# Regressions -------------------------------------------------------------------------------------
#
# These get the design matrix as `emission$z`. It holds any intercept, and the lags.

# A response of `y` on `z`, with these parameters unless it is blank. `make` is its constructor,
# which may refuse missing values that its other methods take, so they are put in afterwards.
regression <- function(make, y, z, parameters, blank, ...) {
  y <- as.matrix(y)
  y[rowSums(is.na(z)) > 0, ] <- NA # A row that lacks a lag has no density.
  z[is.na(z)] <- 0
  filled <- replace(y, is.na(y), 0)
  built <- make(filled ~ z - 1, data = NULL, ...)
  built@y[] <- y
  if (!blank) {
    for (name in names(parameters)) built@parameters[[name]][] <- parameters[[name]]
  }
  built
}

# Row k of emlab's (K, outcomes, terms) as depmixS4's (terms, outcomes), and all of them back.
terms_by_outcome <- function(coefficients, k) t(matrix(coefficients[k, , ], dim(coefficients)[2]))

read_coefficients <- function(states, like) {
  entries <- by_state(states, coefficients_of)
  aperm(array(entries, dim(like$coefficients)[c(1, 3, 2)]), c(1, 3, 2))
}

only_coefficients <- function(states, like) list(coefficients = read_coefficients(states, like))

glm_family <- function(family) {
  build <- function(emission, k, x, blank) {
    each_column(x, function(y, d) {
      parameters <- list(coefficients = emission$coefficients[k, d, ])
      regression(GLMresponse, y, emission$z, parameters, blank, family = family)
    })
  }
  list(build = build, read = only_coefficients)
}

regressions <- list(
  poisson = glm_family(poisson()),
  bernoulli = glm_family(binomial()),
  categorical = list(
    build = function(emission, k, x, blank) {
      parameters <- list(coefficients = terms_by_outcome(emission$coefficients, k))
      y <- one_hot(x[, 1], dim(emission$coefficients)[2])
      list(regression(GLMresponse, y, emission$z, parameters, blank, family = multinomial()))
    },
    read = only_coefficients
  ),
  normal = list(
    build = function(emission, k, x, blank) {
      sd <- deviations(emission, k, x)
      each_column(x, function(y, d) {
        parameters <- list(coefficients = emission$coefficients[k, d, ], sd = sd[d])
        regression(GLMresponse, y, emission$z, parameters, blank, family = gaussian())
      })
    },
    read = function(states, like) c(only_coefficients(states, like), read_variances(states, like))
  ),
  multivariate_normal = list(
    build = function(emission, k, x, blank) {
      parameters <- list(
        coefficients = terms_by_outcome(emission$coefficients, k),
        Sigma = depmixS4:::cov2par(emission$covariances[k, , ])
      )
      list(regression(MVNresponse, x, emission$z, parameters, blank))
    },
    read = function(states, like) c(only_coefficients(states, like), read_matrices(states, like))
  )
)

# Parts -------------------------------------------------------------------------------------------

emissions_of <- function(model) if (model$emission == "independent") model$parts else list(model)

# The emission as a list of parts, each with its family, its columns, its places among a state's
# responses, and the name that its block of coefficients would have.
parts_of <- function(model) {
  parts <- list()
  n_columns <- n_responses <- 0
  for (emission in emissions_of(model)) {
    name <- sub("_regression$", "", emission$emission)
    block <- emission[c("means", "rates", "probabilities", "coefficients")]
    width <- if (name == "categorical") 1 else ncol(Find(is.array, block))
    if (name == "gaussian") {
      correlated <- emission$covariance_type == "full" && width > 1
      name <- if (correlated) "multivariate_normal" else "normal"
    }
    count <- if (name %in% c("multinomial", "multivariate_normal")) 1 else width
    prefix <- if (model$emission == "independent") sprintf("parts[%d].", length(parts))
    parts[[length(parts) + 1]] <- list(
      emission = emission,
      family = (if (is.null(emission[["design"]])) families else regressions)[[name]],
      block = paste0(prefix, "coefficients"),
      columns = n_columns + seq_len(width),
      places = n_responses + seq_len(count)
    )
    n_columns <- n_columns + width
    n_responses <- n_responses + count
  }
  parts
}

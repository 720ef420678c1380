# depmixS4's HMMs and mixtures. serve.R says what `operations` holds.

source("depmixS4-families.R")

# Models ------------------------------------------------------------------------------------------

is_chain <- function(model) !is.null(model[["transition"]])

# A block with covariates is a list that holds `coefficients`. Any other is an array.
is_logit <- is.list

first_block <- function(model) if (is_chain(model)) "start" else "weights"

# The data without each sequence's first rows, which are only lags. `row_of` gives, for each of the
# original rows, the one whose results it takes.
after_lags <- function(data, model) {
  lags <- max(vapply(emissions_of(model), function(emission) max(emission[["lags"]], 0), 0))
  steps <- sequence(data$lengths) - 1
  skipped <- pmax(pmin(lags, data$lengths - 1), 0)
  kept <- steps >= rep(skipped, data$lengths)
  data$x[steps < lags, ] <- NA # A sequence no longer than the lags keeps one row, with no density.
  list(
    x = data$x[kept, , drop = FALSE],
    lengths = data$lengths - skipped,
    designs = lapply(data$designs, function(z) z[kept, , drop = FALSE]),
    row_of = cumsum(kept) + !kept
  )
}

# A distribution over the states that is the same in all of `n_rows`.
fixed_choice <- function(probabilities, n_rows, blank) {
  if (blank) probabilities[] <- 1 / length(probabilities)
  rows <- data.frame(row = seq_len(n_rows))
  transInit(~1, length(probabilities), rows, multinomial("identity"), probabilities)
}

# One that is a logit of the rows of `z`. Its `coefficients` are (terms, states), and depmixS4
# takes them against the first state.
logit_choice <- function(coefficients, z, blank) {
  built <- transInit(~ z - 1, ncol(coefficients), list(z = z), multinomial())
  if (!blank) built@parameters$coefficients[] <- coefficients - coefficients[, 1]
  built
}

build_prior <- function(model, data, blank) {
  block <- model[[first_block(model)]]
  rows <- if (is_chain(model)) cumsum(data$lengths) - data$lengths + 1 else seq_len(nrow(data$x))
  if (!is_logit(block)) {
    return(fixed_choice(block, length(rows), blank))
  }
  z <- data$designs[[paste0(first_block(model), ".coefficients")]]
  logit_choice(t(block$coefficients), z[rows, , drop = FALSE], blank)
}

build_moves <- function(model, k, data, blank) {
  if (!is_logit(model$transition)) {
    return(fixed_choice(model$transition[k, ], 1, blank))
  }
  # In emlab a row governs the move into it, and in depmixS4 the move out of it.
  z <- rbind(data$designs[["transition.coefficients"]][-1, , drop = FALSE], 0)
  logit_choice(terms_by_outcome(model$transition$coefficients, k), z, blank)
}

# depmixS4's object for emlab's model. A blank one has its shape, and the package's own defaults.
build <- function(model, data, blank = FALSE) {
  data <- after_lags(data, model)
  first <- model[[first_block(model)]]
  states <- seq_len(NROW(if (is_logit(first)) first$coefficients else first))
  responses <- lapply(states, function(k) {
    built <- lapply(parts_of(model), function(part) {
      emission <- c(part$emission, list(z = data$designs[[part$block]]))
      part$family$build(emission, k, data$x[, part$columns, drop = FALSE], blank)
    })
    do.call(c, built)
  })
  prior <- build_prior(model, data, blank)
  if (!is_chain(model)) {
    return(makeMix(responses, prior))
  }
  moves <- lapply(states, function(k) build_moves(model, k, data, blank))
  makeDepmix(responses, moves, prior, data$lengths, homogeneous = !is_logit(model$transition))
}

# The reply's model, in the shapes of the model `like`.
read_model <- function(prior, transition, response, like) {
  parts <- lapply(parts_of(like), function(part) {
    part$family$read(lapply(response, `[`, part$places), part$emission)
  })
  model <- if (like$emission == "independent") list(parts = parts) else parts[[1]]
  model[[first_block(like)]] <- if (is_logit(like[[first_block(like)]])) {
    list(coefficients = unname(t(prior@parameters$coefficients)))
  } else {
    I(coefficients_of(prior))
  }
  if (is_chain(like)) {
    origins <- lapply(transition, list)
    model$transition <- if (is_logit(like$transition)) {
      only_coefficients(origins, like$transition)
    } else {
      by_state(origins, coefficients_of)
    }
  }
  model
}

read_fitted <- function(fitted, like) {
  read_model(fitted@prior, if (is_chain(like)) fitted@transition, fitted@response, like)
}

# Operations --------------------------------------------------------------------------------------

# The package's own EM function, in which the functions named in `...` are replaced.
own_em <- function(model, ...) {
  em <- if (is_chain(model)) depmixS4:::em.depmix else depmixS4:::em.mix
  environment(em) <- list2env(list(...), parent = environment(em))
  em
}

# A tolerance with which every comparison is false. Under any number, its EM stops at the first
# fall of the likelihood, even one of rounding.
never <- structure(0, class = "never")
Ops.never <- function(e1, e2) FALSE

# It fits a logit with nnet, whose default tolerance leaves EM stuck about 1e-4 from the optimum.
precise_nnet <- function(...) nnet::nnet.default(..., reltol = 1e-14)
with_precise_nnet <- list2env(list(nnet.default = precise_nnet), parent = asNamespace("depmixS4"))

# Its updates of probabilities set those below 1e-6 to 0, which no option changes and no EM update
# does. These are its own methods with that threshold at 0.
exact_methods <- sapply(c("transInit", "MULTINOMresponse"), function(class) {
  code <- deparse(getMethod("fit", class)@.Data)
  compiler::cmpfun(eval(str2expression(gsub("1e-06", "0", code)), with_precise_nnet))
})

exact_fit <- function(object, ...) {
  method <- exact_methods[[class(object)]]
  if (is.null(method)) fit(object, ...) else method(object, ...)
}

matched_em <- function(request, data, options) {
  model <- request$model
  start <- build(model, data)
  em <- own_em(model, fit = exact_fit, viterbi = function(object) data.frame())
  list(
    # It counts its iterations from 0.
    run = function() em(start, maxit = request$n_iter - 1, tol = never, random.start = FALSE),
    read = function(fitted) {
      reported <- if (request$n_iter == 1) list(reported = forwardbackward(start)$logLike)
      c(list(model = read_fitted(fitted, model)), reported)
    }
  )
}

default_fit <- function(request, data, options) {
  model <- request$model
  blank <- build(model, data, blank = TRUE)
  control <- do.call(em.control, options)
  read <- function(fitted) {
    # It keeps no history. So fit again, and look in at each forward-backward pass.
    models <- list()
    scores <- numeric()
    looking_in <- function(...) {
      now <- parent.frame()
      models[[length(models) + 1]] <<- read_model(now$prior, now$transition, now$response, model)
      result <- depmixS4:::fb(...)
      scores <<- c(scores, result$logLike)
      result
    }
    set.seed(request$seed)
    do.call(own_em(model, fb = looking_in), c(list(blank), control))
    list(
      model = read_fitted(fitted, model), models = models, reported = I(scores),
      n_iter = length(models) - 1, converged = !startsWith(fitted@message, "'maxit'")
    )
  }
  list(run = function() fit(blank, emcontrol = control), read = read)
}

# An operation at given parameters. The densities are part of the work for every other library, so
# they are computed again inside the clock, as are any probabilities that covariates govern.
inference <- function(work, read) {
  function(request, data, options) {
    model <- request$model
    object <- build(model, data)
    run <- function() {
      for (k in seq_len(nstates(object))) {
        for (r in seq_len(nresp(object))) object@dens[, r, k] <- dens(object@response[[k]][[r]])
      }
      if (is_logit(model[[first_block(model)]])) object@init <- dens(object@prior)
      if (is_logit(model[["transition"]])) {
        for (k in seq_len(nstates(object))) object@trDens[, , k] <- dens(object@transition[[k]])
      }
      work(object)
    }
    list(run = run, read = function(result) read(result, after_lags(data, model)$row_of))
  }
}

smooth <- function(object) forwardbackward(object, return.all = FALSE)

operations <- list(
  log_likelihood = inference(smooth, function(result, rows) list(log_likelihood = result$logLike)),
  posterior = inference(smooth, function(result, rows) {
    list(posterior = result$gamma[rows, , drop = FALSE])
  }),
  viterbi = inference(viterbi, function(result, rows) {
    list(path = I(as.integer(result$state)[rows] - 1L))
  }),
  em = matched_em,
  fit = default_fit
)

"""Variational Bayes: EM's bound, with a distribution q(θ) in place of the parameters.

The E-step is the usual one, on a model whose terms are exp E_q[log term]. The M-step is the usual
one under a conjugate prior, and beside its estimate it keeps how much evidence stands behind it.
"""

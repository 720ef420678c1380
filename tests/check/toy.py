"""A textbook Baum-Welch that shares no code with emlab, and faults to plant in it."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

import emlab as em
from emlab.backends import Backend

logsumexp = np.logaddexp.reduce


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(values)


@dataclass(frozen=True)
class Toy(Backend):
    fault: str = ""

    models = ("hmm",)
    families = ("categorical", "poisson", "gaussian/diag")

    def _densities(self, emission, x):
        if emission.name == "categorical":
            return log(emission.probabilities[:, x].T)
        if emission.name == "poisson":
            return stats.poisson.logpmf(x[:, None], emission.rates).sum(axis=2)
        spread = np.sqrt(emission.covariances)
        if self.fault == "variance as deviation":
            spread = emission.covariances
        return stats.norm.logpdf(x[:, None], emission.means, spread).sum(axis=2)

    def _chains(self, model, x, lengths):
        b = self._densities(model.emission, x)
        if self.fault == "no constant":
            is_poisson = model.emission.name == "poisson"
            b += (special.gammaln(x + 1) if is_poisson else 0 * x + np.log(2 * np.pi) / 2).sum(1)[
                :, None
            ]
        if self.fault == "joined sequences":
            lengths = [len(x)]
        if self.fault == "equal lengths assumed":
            lengths = [len(part) for part in np.array_split(x, len(lengths))]
        a = log(model.transition.T if self.fault == "transposed matrix" else model.transition)
        parts = [part for part in np.split(b, np.cumsum(lengths)[:-1]) if len(part)]
        starts = {
            "early start": model.start @ model.transition,
            "no start": np.ones(len(a)) / len(a),
        }
        return log(starts.get(self.fault, model.start)), a, parts

    def _smooth(self, model, x, lengths):
        pi, a, parts = self._chains(model, x, lengths)
        for b in parts:
            alpha, beta = np.empty_like(b), np.zeros_like(b)
            alpha[0] = pi + b[0]
            for t in range(1, len(b)):
                alpha[t] = logsumexp(alpha[t - 1, :, None] + a, axis=0) + b[t]
                beta[-t - 1] = logsumexp(a + b[-t] + beta[-t], axis=1)
            score = logsumexp(alpha[-1])
            if self.fault == "unscaled":
                score = log(np.exp(score))
            ahead = (b[:-1] if self.fault == "xi off by one" else b[1:]) + beta[1:]
            xi = np.exp(alpha[:-1, :, None] + a + ahead[:, None] - score).sum(axis=0)
            joint = alpha if self.fault == "no backward pass" else alpha + beta
            gamma = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
            yield score, gamma, xi.T if self.fault == "transposed xi" else xi

    def log_likelihood(self, model, x, lengths):
        scores = [score for score, _, _ in self._smooth(model, x, lengths)]
        if self.fault == "loss":
            return -sum(scores)
        if self.fault == "mean likelihood":
            return sum(scores) / len(x)
        return scores[-1] if self.fault == "last score only" else sum(scores)

    def posterior(self, model, x, lengths):
        gamma = np.concatenate([gamma for _, gamma, _ in self._smooth(model, x, lengths)])
        if self.fault == "log posterior":
            return log(gamma)
        return gamma.astype(np.float32) if self.fault == "float32 posterior" else gamma

    def viterbi(self, model, x, lengths):
        if self.fault == "argmax for viterbi":
            return self.posterior(model, x, lengths).argmax(axis=1)
        pi, a, parts = self._chains(model, x, lengths)
        paths = []
        for b in parts:
            best, pointers = pi + b[0], []
            for row in b[1:]:
                pointers.append((best[:, None] + a).argmax(axis=0))
                best = (best[:, None] + a).max(axis=0) + row
            path = [best.argmax()]
            for back in reversed(pointers):
                path.append(back[path[-1]])
            paths += path if self.fault == "path not reversed" else path[::-1]
        return np.array(paths)

    def em_step(self, model, x, lengths):
        _, gammas, xis = zip(*self._smooth(model, x, lengths), strict=True)
        firsts = [gamma[0] for gamma in gammas]
        start = firsts[0] if self.fault == "first sequence's start" else np.mean(firsts, axis=0)
        counts = sum(xis) + {"hidden prior": 1e-3}.get(self.fault, 0.0)
        transition = counts / counts.sum(axis=1, keepdims=True)
        if self.fault == "frozen start":
            start = model.start
        if self.fault == "start from all rows":
            start = np.concatenate(gammas).mean(axis=0)
        if self.fault == "floored transitions":
            transition = np.maximum(transition, 1e-300)
        if self.fault == "unnormalised rows":
            transition = counts / sum(gamma.sum(axis=0) for gamma in gammas)[:, None]
        gamma = np.concatenate(gammas)
        if self.fault == "hard states":
            gamma = np.eye(model.n_states)[self.viterbi(model, x, lengths)]
        return em.HMM(start, transition, self._emission(model.emission, x, gamma / gamma.sum(0)))

    def _emission(self, old, x, weights):
        if old.name == "categorical":
            return em.Categorical(weights.T @ np.eye(old.probabilities.shape[1])[x])
        means = weights.T @ x
        if self.fault == "float32 parameters":
            means = means.astype(np.float32)
        if self.fault == "overshoot":
            means = old.mean() + 2.5 * (means - old.mean())
        if old.name == "poisson":
            return em.Poisson(means * (1 + 1e-5 * (self.fault == "rate off by 1e-5")))
        centre = old.means if self.fault == "stale means" else means
        variances = np.einsum("nk,nkd->kd", weights, (x[:, None] - centre) ** 2)
        if self.fault == "centres in place":
            x -= 1e-13
        return em.Gaussian(means, variances + 1e-6 * (self.fault == "added variance"), "diag")

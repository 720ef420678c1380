"""scikit-learn as a backend."""

from emlab.backends.scikit_learn.adapter import ScikitLearn

__all__ = ["ScikitLearn"]

"""Fitting: the one EM driver, and what is built on it."""

"""Inference on data that are read in chunks, by the same passes as in memory."""

"""The variational side of a backend, which `Backend.variational` returns. One library a file.

Nothing is imported here, since these files load the referee, and with it much of SciPy.
"""

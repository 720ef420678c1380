"""Start, transitions and log-densities in; arrays out. Nothing here knows an emission family."""

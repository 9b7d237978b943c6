"""Resolves the options and the corpus statistics into a `Plan`, in which no option is left automatic."""

"""Measures Geminga, its peers and the limits of the machine, and reports the ratios."""

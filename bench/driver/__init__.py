"""Runs one benchmark on Weft and on its peers, interleaved, and reports the medians."""

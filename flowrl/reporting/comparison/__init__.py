"""Comparing groups of runs: scores, statistics, the terminal table and the page."""

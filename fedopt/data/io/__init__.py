"""Readers of the files that hold clients' records, one module for each format."""

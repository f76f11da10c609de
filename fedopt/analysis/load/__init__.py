"""From result files to runs."""

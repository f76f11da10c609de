"""From runs to each method's best setting and its figures."""

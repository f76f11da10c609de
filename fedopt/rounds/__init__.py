"""A round as pure functions, on any framework. Engines compile, place and schedule them."""

"""Engines compile a round's functions, place them on devices and schedule them."""

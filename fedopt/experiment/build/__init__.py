"""From a run's settings to its model, data and first state."""

"""What each kind of task does for `fedopt predict` and `fedopt export`."""

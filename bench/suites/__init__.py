"""The suites. Each is a function from the entries of its list to rows and targets in a report."""

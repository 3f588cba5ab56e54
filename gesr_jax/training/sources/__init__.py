"""Sources of examples. Each is an endless iterator of groups, drawn from a stream of tasks."""

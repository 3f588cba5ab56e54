"""What the user knows beside the table, checked: units, limits, shape, form and loss."""

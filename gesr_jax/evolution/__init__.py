"""The search on the device: variation, the archive, and islands."""

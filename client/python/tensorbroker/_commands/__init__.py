"""The commands record, replay and bridge. Each is a client like any other."""
